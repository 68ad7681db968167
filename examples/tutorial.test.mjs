// Follows docs/tutorial.md in Chromium, with the files made from its blocks.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdir, readFile, symlink, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { binary, root, run, scratchDirectory, startBroker } from '../js/test/support/broker.mjs'
import { browserTest } from '../js/test/support/browser.mjs'
import { startProxy } from '../js/test/support/proxy.mjs'
import { until } from '../js/test/support/wait.mjs'

const tutorial = await readFile(join(root, 'docs/tutorial.md'), 'utf8')

/** A directory in which to follow the tutorial, with the broker at url. */
async function newReader(t, url) {
  const cwd = scratchDirectory()
  await mkdir(join(cwd, 'node_modules'))
  await symlink(join(root, 'node_modules/jose'), join(cwd, 'node_modules/jose'))
  await symlink(await binary(), join(cwd, 'hermod'))
  const PATH = [cwd, dirname(process.execPath), process.env.PATH].join(':')
  const options = { cwd, env: { PATH, NODE_OPTIONS: '--experimental-websocket' } }
  const blocks = [...tutorial.matchAll(/^```\w+\n([^]*?)^```/gm)].map(([, code]) => code
    .replaceAll('http://127.0.0.1:3000', url)
    .replace(".listen(8000, '127.0.0.1')", ".listen(0, '127.0.0.1', function () { console.log(this.address().port) })"))
  const block = (text) => blocks.find((code) => code.includes(text)) ?? assert.fail(`no block has ${text}`)
  return {
    cwd,
    block,
    save: (name, text) => writeFile(join(cwd, name), text),
    enter: (command) => run('sh', ['-c', command], options),
    /** Leaves a command running, until the test ends or stop is called. */
    start(command) {
      const child = spawn('sh', ['-c', command.replace('node ', 'exec node ')], { ...options, stdio: ['ignore', 'pipe', 'inherit'] })
      const exited = once(child, 'close')
      const program = { output: '', stop: () => (child.kill('SIGKILL'), exited) }
      child.stdout.on('data', (text) => (program.output += text))
      t.after(program.stop)
      return program
    },
  }
}

browserTest('the tutorial does what it says', async (t, first) => {
  let broker = await startBroker(t, '--linger', '100ms')
  const proxy = await startProxy(t, broker.url) // so that the address outlasts a restart
  const { cwd, block, save, enter, start } = await newReader(t, proxy.url)
  const restart = async (...flags) => {
    await broker.stop()
    broker = await startBroker(t, ...flags)
    proxy.target = broker.url
  }
  const serve = async (code) => {
    await save('server.mjs', code)
    const server = start('node server.mjs')
    return `http://127.0.0.1:${await until(() => parseInt(server.output))}/`
  }
  const press = async (page, button, text) => {
    await page.getByLabel('Message').fill(text)
    await page.getByRole('button', { name: button }).click()
  }
  let html = block('<!doctype html>')
  const addToScript = (code) => save('index.html', (html = html.replace(/<\/script>\n$/, () => `${code}</script>\n`)))

  await save('index.html', html)
  const address = await serve(block('createServer'))
  await first.goto(address)
  await press(first, 'Send', '<b>Hello</b>')
  await enter(block('Lunch is here'))
  await first.getByText('guest: Lunch is here').waitFor()

  await addToScript(block('broker.join'))
  await first.reload()
  const second = await first.context().newPage()
  await second.goto(address)
  await second.getByText('guest: <b>Hello</b>').waitFor()
  await second.getByText('Online: guest, guest').waitFor()
  await enter(block('Release on Friday'))
  await first.getByRole('heading', { name: 'Release on Friday' }).waitFor()
  await restart()
  await first.getByText('some messages may be missing').waitFor()

  await enter(block('curl -O'))
  await save('bot.mjs', block('broker.work'))
  const bot = start('node bot.mjs')
  await addToScript(block('broker.call'))
  await first.reload()
  await press(first, 'Ask the bot', 'hello there')
  await first.getByText('HELLO THERE').waitFor()
  await bot.stop()

  await enter(block('> secret').split('\n')[0])
  await restart('--jwt-secret', (await readFile(join(cwd, 'secret'), 'utf8')).trim())
  const guarded = await serve(block('SignJWT'))
  await save('index.html', html.replace(/const broker = .*\n/, () => block('location.search')))
  start(block('--allow /pull/bot'))
  await first.goto(`${guarded}?name=Ada`)
  await second.goto(`${guarded}?name=Bob`)
  await press(first, 'Send', 'It is me')
  await second.getByText('Ada: It is me').waitFor()
  await first.getByText(/Online: (Ada, Bob|Bob, Ada)/).waitFor()
  await press(second, 'Ask the bot', 'still here')
  await second.getByText('STILL HERE').waitFor()
})
