import assert from 'node:assert/strict'
import { readFileSync, writeFileSync } from 'node:fs'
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

before(async () => {
  const { name, version } = JSON.parse(read(root, 'js/package.json'))
  await run('npm', ['pack', '--pack-destination', project], { cwd: join(root, 'js') })
  write('saved.mjs', read(root, 'internal/server/clientjs/bundle.mjs'))
  write('package.json', '{ "type": "module" }')
  await run('npm', ['install', '--offline', '--no-audit', `./${name.slice(1).replace('/', '-')}-${version}.tgz`], { cwd: project })
})

test('the client is at most 11.6 kB, minified and gzipped', (t) => {
  const { outputFiles } = buildSync({ entryPoints: [join(root, 'js/client.mjs')], bundle: true, minify: true, format: 'esm', legalComments: 'none', write: false })
  const size = gzipSync(outputFiles[0].contents).length
  t.diagnostic(`${size} bytes`)
  assert.ok(size <= 11_600, `${size} bytes`)
})

test("the package brings no other, and has the project's licence", () => {
  assert.deepEqual(Object.keys(JSON.parse(read(project, 'package-lock.json')).packages), ['', 'node_modules/@hermod-broker/client'])
  assert.equal(read(project, 'node_modules/@hermod-broker/client/LICENSE'), read(root, 'LICENSE'))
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
  const config = { root: project, logLevel: 'warn', preview: { host: '127.0.0.1', port: 0 } }
  await build(config)
  const server = await preview(config)
  t.after(() => server.close())
  await page.goto(server.resolvedUrls.local[0])
  await page.getByText('from Vite').waitFor()
  assert.equal((await page.textContent('body')).trim(), 'from Vite')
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
    const { code = 0, stdout } = await run(join(root, 'node_modules/.bin/tsc'), { cwd: project }).catch((error) => error)
    assert.deepEqual({ code, stdout }, { code: 0, stdout: '' })
  })
}
