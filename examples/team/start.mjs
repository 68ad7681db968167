// Bundles the page, and runs the broker, the web server and the worker until Ctrl-C. Arguments go to the broker.
import { spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'

const here = fileURLToPath(new URL('.', import.meta.url))
const bin = join(here, '../../bin')
const { PORT = '8000', TEAM_HOME = join(bin, 'team'), TEAM_HERMOD = join(bin, 'hermod') } = process.env
// A HERMOD_ variable that was meant for another broker could open this one.
const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('HERMOD_')))
const env = { ...inherited, PORT, PAGE_DIRECTORY: join(TEAM_HOME, 'page'), HERMOD_JWT_SECRET: randomBytes(32).toString('hex') }
const children = /** @type {Set<import('node:child_process').ChildProcess>} */ (new Set())
let stopping = false
let brokerURL = 'http://127.0.0.1:0' // a free port, which a restart keeps

/**
 * Runs a program, and again if it is killed. If it fails by itself, all stop.
 * @param {string} name @param {() => string[]} command @param {object} [variables] @param {(line: string) => void} [onLine]
 */
function keepRunning(name, command, variables, onLine = console.log) {
  if (stopping) return
  const [program, ...args] = command()
  const child = spawn(program, args, { env: { ...env, ...variables }, stdio: ['ignore', 'pipe', 'inherit'] })
  children.add(child)
  console.log(`${name}: started as process ${child.pid}`)
  createInterface(child.stdout).on('line', onLine)
  child.on('error', (error) => console.error(`${name}: ${error.message}`))
  child.on('close', (status) => {
    children.delete(child)
    if (stopping) return
    if (!status) return void setTimeout(keepRunning, 1000, name, command, variables, onLine)
    console.error(`${name}: failed with status ${status}`)
    process.exitCode = 1
    stop()
  })
}

/** @param {unknown} [cause] */
function stop(cause) {
  stopping = true
  // Ctrl-C has reached the children too, and a second signal would cut their shutdown short.
  if (cause !== 'SIGINT') children.forEach((child) => child.kill())
  setTimeout(() => children.forEach((child) => child.kill('SIGKILL')), 5000).unref()
}

await build({
  entryPoints: ['index.html', 'main.jsx', 'style.css'].map((name) => join(here, 'page', name)),
  outdir: env.PAGE_DIRECTORY,
  alias: { '@hermod-broker/client/react': join(here, '../../js/react.mjs') },
  loader: { '.html': 'copy' },
  jsx: 'automatic',
  bundle: true,
  minify: true,
  sourcemap: true,
})

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, stop)
process.on('exit', stop)

// Chat and the assistant's answers each have a log of their own, so that neither can push out the other.
const flags = ['--data', join(TEAM_HOME, 'data'), '--retain', 'chat=168h', '--retain', 'assistant=1h', ...process.argv.slice(2)]
await new Promise((resolve) => keepRunning('broker', () => [TEAM_HERMOD, 'broker', '-l', brokerURL, ...flags], {}, (line) => {
  const [, url] = /available at (http\S+)/.exec(line) ?? []
  if (url) resolve((brokerURL = url))
}))
for (const name of ['worker', 'server']) {
  keepRunning(name, () => [join(bin, 'venv/bin/python'), '-u', join(here, `backend/${name}.py`)], { HERMOD_URL: brokerURL })
}
