import assert from 'node:assert/strict'
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { before, test } from 'node:test'
import { gzipSync } from 'node:zlib'
import { buildSync } from 'esbuild'
import { build, preview } from 'vite'
import { root, run, scratchDirectory, startBroker } from './support/broker.mjs'
import { browserTest } from './support/browser.mjs'

const project = scratchDirectory()
const write = (name, text) => writeFileSync(join(project, name), text)
const read = (...path) => readFileSync(join(...path), 'utf8')

/** Builds a project with Vite, and resolves to the URL of its page. */
async function serve(t, directory) {
  const config = { root: directory, logLevel: 'error', preview: { host: '127.0.0.1', port: 0 } }
  await build(config)
  const server = await preview(config)
  t.after(() => server.close())
  return server.resolvedUrls.local[0]
}

async function checkTypes(cwd) {
  const { code = 0, stdout } = await run(join(root, 'node_modules/.bin/tsc'), { cwd }).catch((error) => error)
  assert.deepEqual({ code, stdout }, { code: 0, stdout: '' })
}

before(async () => {
  const { name, version } = JSON.parse(read(root, 'js/package.json'))
  await run('npm', ['pack', '--pack-destination', project], { cwd: join(root, 'js') })
  write('saved.mjs', read(root, 'internal/server/clientjs/bundle.mjs'))
  write('package.json', '{ "type": "module" }')
  await run('npm', ['install', '--offline', '--no-audit', `./${name.slice(1).replace('/', '-')}-${version}.tgz`], { cwd: project })
})

test('the client is at most 10.9 kB, minified and gzipped', (t) => {
  const { outputFiles } = buildSync({ entryPoints: [join(root, 'js/client.mjs')], bundle: true, minify: true, format: 'esm', legalComments: 'none', write: false })
  const size = gzipSync(outputFiles[0].contents).length
  t.diagnostic(`${size} bytes`)
  assert.ok(size <= 10_900, `${size} bytes`)
})

test("the package brings no other, and has the project's licence", () => {
  assert.deepEqual(Object.keys(JSON.parse(read(project, 'package-lock.json')).packages), ['', 'node_modules/@hermod-broker/client'])
  assert.equal(read(project, 'node_modules/@hermod-broker/client/LICENSE'), read(root, 'LICENSE'))
})

test("the repository's own manifest, which an install from git goes by, offers the same", async () => {
  const packed = async (cwd) => JSON.parse((await run('npm', ['pack', '--dry-run', '--json', '--ignore-scripts'], { cwd })).stdout)[0].files.map(({ path }) => path)
  const modules = (paths) => paths.filter((path) => /\.m[jt]s$/.test(path)).map((path) => path.replace(/^js\//, ''))
  const offers = (directory) => {
    const { name, version, exports } = JSON.parse(read(directory, 'package.json'))
    return JSON.stringify({ name, version, exports }).replaceAll('./js/', './')
  }
  assert.deepEqual(modules(await packed(root)), modules(await packed(join(root, 'js'))))
  assert.equal(offers(root), offers(join(root, 'js')))
})

test('it works from Node, which exits once the client is closed', async (t) => {
  const broker = await startBroker(t)
  write('node.js', `
    import Hermod, { Hermod as Named } from '@hermod-broker/client'
    import WebSocket from '${import.meta.resolve('ws')}'
    const broker = new Hermod('${broker.url}', { WebSocket })
    const body = new Promise((resolve) => broker.subscribe('/sub/a', resolve))
    await broker.send('/pub/a', 'from Node')
    console.log('%s %s', await body, Named === Hermod)
    broker.close()`)
  const { stdout } = await run(process.execPath, ['node.js'], { cwd: project, timeout: 60_000 })
  assert.equal(stdout, 'from Node true\n')
})

browserTest('it works from a page that Vite built', async (t, page) => {
  const broker = await startBroker(t)
  write('index.html', '<!doctype html><body><script type="module" src="page.js"></script>')
  write('page.js', `
    import { Hermod } from '@hermod-broker/client'
    const broker = new Hermod('${broker.url}')
    broker.subscribe('/sub/a', (body) => document.body.append(body))
    broker.send('/pub/a', 'from Vite')`)
  await page.goto(await serve(t, project))
  await page.getByText('from Vite').waitFor()
  assert.equal((await page.textContent('body')).trim(), 'from Vite')
})

/** A project that has the package as it was installed, and React beside it. */
function reactProject(files) {
  const directory = scratchDirectory()
  cpSync(project, directory, { recursive: true })
  mkdirSync(join(directory, 'node_modules/@types'))
  for (const name of ['react', 'react-dom', '@types/react']) symlinkSync(join(root, 'node_modules', name), join(directory, 'node_modules', name))
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text)
  return directory
}

browserTest('its hooks render on a server, and come to life in a page that Vite built', async (t, page) => {
  const broker = await startBroker(t)
  await broker.post('/set/board/a', 'live')
  const directory = reactProject({
    'app.js': `
      import { createElement } from 'react'
      import { HermodProvider, useCall, useConnection, useValues } from '@hermod-broker/client/react'
      const Board = () => [useConnection().state, useValues('board').values.get('board/a')?.body ?? 'empty', useCall('q', { persist: 'p' }).status].join()
      export default createElement(HermodProvider, { url: '${broker.url}' }, createElement(Board))`,
    'server.js': "import { renderToString } from 'react-dom/server'; import app from './app.js'; process.stdout.write(renderToString(app))",
    'page.js': "import { hydrateRoot } from 'react-dom/client'; import app from './app.js'; hydrateRoot(document.querySelector('main'), app)",
  })
  const { stdout } = await run(process.execPath, ['server.js'], { cwd: directory, timeout: 60_000 })
  assert.equal(stdout, 'connecting,empty,idle')
  writeFileSync(join(directory, 'index.html'), `<!doctype html><main>${stdout}</main><script type="module" src="page.js"></script>`)
  await page.goto(await serve(t, directory)) // a mismatch would be an uncaught error
  await page.getByText('open,live,idle').waitFor()
})

test("its hooks' types hold under strict TypeScript", async () => {
  const compilerOptions = { strict: true, noEmit: true, target: 'es2022', module: 'nodenext', jsx: 'react-jsx', types: [] }
  await checkTypes(reactProject({
    'tsconfig.json': JSON.stringify({ files: ['use.tsx'], compilerOptions }),
    'use.tsx': `
      import { HermodProvider, useCall, useHermod, usePresence, useSubscription, useValues } from '@hermod-broker/client/react'
      function Room({ name }: { name?: string }) {
        const { messages, lost } = useSubscription(name && '/sub/' + name, { last: 5 })
        const { members, update } = usePresence(name, { body: 'me' })
        const call = useCall('ai', { persist: 'a' })
        const key: string = call.start('prompt', { wait: 0 })
        useHermod().send('/pub/a', key).then(({ id }) => update(id))
        // @ts-expect-error
        useValues('a').values.clear()
        // @ts-expect-error
        call.status === 'waiting'
        return <p onClick={call.cancel}>{messages.map(({ ts }) => ts.toFixed())}{lost?.reason}{members.get('m')?.from}</p>
      }
      export default <HermodProvider url="http://a" token={async ({ endpoints }) => endpoints[0]}><Room /></HermodProvider>`,
  }))
})

const typedUse = `
  import Hermod, { Hermod as Named, type Call, type HermodError, type Loss, type Message } from '@hermod-broker/client'
  const broker: Named = new Hermod(['http://a', new URL('http://b')], { token: async () => 'token', WebSocket })
  const stop: () => void = broker.subscribe('/sub/a', (body: string | Uint8Array, message: Message) => message.ts + body.length, {
    since: new Date(),
    onLost: (loss: Loss) => loss.reason,
    onError: (error: HermodError) => error.code,
  })
  const { id }: { id: string } = await broker.send('/pub/a', new Uint8Array(1))
  broker.on('state', (state) => state === 'open')
  await broker.work('q', (body, job) => job.signal.aborted || job.write(body), { concurrency: 2 }).drain()
  const call: Call = broker.call('q', 'prompt', { wait: 0 })
  for await (const part of broker.resume('q', call.key)) part.length + call.text.length
  // @ts-expect-error
  const answer: string = await call.result
  // @ts-expect-error
  broker.on('state', (state) => state === 'ajar')
  // @ts-expect-error
  broker.on('message', stop)
  // @ts-expect-error
  broker.send('/pub/a', { id })
  // @ts-expect-error
  broker.subscribe('/sub/a', (body: string) => body)
  // @ts-expect-error
  broker.subscribe('/sub/a', stop, { last: 'few' })`

for (const [name, imports, options, from = '@hermod-broker/client'] of [
  ['a copy saved from a broker', '', { module: 'preserve', allowJs: true, types: [] }, './saved.mjs'],
  ['a page', '', { module: 'preserve', lib: ['es2022', 'dom'], types: [] }],
  ['Node', "import WebSocket from 'ws'", {
    module: 'nodenext',
    lib: ['es2022'],
    types: ['node'],
    typeRoots: [join(root, 'node_modules/@types')],
    paths: { ws: [join(root, 'node_modules/@types/ws/index.d.mts')] },
  }],
]) {
  test(`its types hold under strict TypeScript for ${name}`, async () => {
    write('use.ts', imports + typedUse.replace('@hermod-broker/client', from))
    write('tsconfig.json', JSON.stringify({ files: ['use.ts'], compilerOptions: { strict: true, noEmit: true, target: 'es2022', ...options } }))
    await checkTypes(project)
  })
}
