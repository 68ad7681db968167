// Runs the application as `make team` does, and uses it in Chromium.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import WebSocket from 'ws'
import { Hermod } from '../../js/client.mjs'
import { binary, root, scratchDirectory } from '../../js/test/support/broker.mjs'
import { browserTest } from '../../js/test/support/browser.mjs'
import { until } from '../../js/test/support/wait.mjs'

function teamTest(name, body, contextOptions) {
  const hasPython = existsSync(join(root, 'bin/venv/installed')) || process.env.CI === 'true'
  browserTest(name, async (t, page) => (hasPython ? body(await startApp(t, page.context()), t) : t.skip('run `make python` first')), contextOptions)
}

async function launch(t, port) {
  const home = scratchDirectory()
  const env = { ...process.env, PORT: port, TEAM_HOME: home, TEAM_HERMOD: await binary() }
  const child = spawn(process.execPath, [join(root, 'examples/team/start.mjs'), '--linger', '2s'], { env })
  const exited = once(child, 'close')
  const app = {
    home, exited, pid: child.pid, output: '',
    stop: () => (child.kill(), exited),
    pids: (name = '') => [...app.output.matchAll(RegExp(`${name}: started as process (\\d+)`, 'g'))].map(([, pid]) => +pid),
    kill: (name) => process.kill(app.pids(name).at(-1), 'SIGKILL'),
    /** Holds a process still during `action`, so that no step races with it. */
    async whilePaused(pid, action) {
      process.kill(pid, 'SIGSTOP')
      await action().finally(() => process.kill(pid, 'SIGCONT'))
    },
  }
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (app.output += text))
  t.after(app.stop)
  return app
}

async function startApp(t, context) {
  const app = await launch(t, '0')
  const [, origin] = await until(() => /Open (http\S+)\//.exec(app.output) ?? assert.doesNotMatch(app.output, /failed with/))
  return Object.assign(app, {
    origin,
    post: (path, fields, session, from = origin) => fetch(`${origin}/api/${path}`, { method: 'POST', body: JSON.stringify(fields), headers: { Origin: from, Authorization: `Bearer ${session}` } }),
    async signIn(team, name) {
      const page = await context.newPage()
      await page.goto(origin)
      await page.getByLabel('Your name').fill(name)
      await enter(page, 'Your team', team)
      await page.getByText('Connected', { exact: true }).waitFor()
      return page
    },
    /** A user's own program, with the token that the page would get. */
    async connect(team, name) {
      const { session, broker } = await (await app.post('sign-in', { team, name })).json()
      const { token } = await (await app.post('token', {}, session)).json()
      const client = new Hermod(broker, { token, WebSocket })
      client.on('error', () => {})
      t.after(client.close)
      return { client, session }
    },
  })
}

async function enter(page, label, text) {
  await page.getByLabel(label).fill(text)
  await page.getByLabel(label).press('Enter')
}
const click = (page, name) => page.getByRole('button', { name, exact: true }).click()
const lines = (page) => page.getByRole('log').locator('li p').allTextContents()
const emptied = (page, label) => until(async () => !(await page.getByLabel(label).inputValue()))

teamTest('teammates share rooms, presence and a board, until the owner removes one', async (app) => {
  const { client } = await app.connect('red', 'first')
  const earlier = Array.from({ length: 40 }, (_, n) => `line ${n}`)
  await Promise.all(earlier.map((line) => client.send('/pub/chat/red/general', line)))
  const first = await app.signIn('red', 'first')
  const second = await app.signIn('Red', 'Deuxième')
  await first.getByLabel('deuxième is online').waitFor()

  await until(async () => {
    await second.getByLabel('Message #general').press('x')
    return first.getByText('deuxième is typing…').isVisible()
  })
  await second.getByLabel('Message #general').fill('<b>first: hello</b>')
  await second.reload()
  await click(second, 'Send')
  assert.equal(await first.locator('li', { hasText: '<b>first: hello</b>' }).locator('b').textContent(), 'deuxième')
  await click(first, 'Show older messages')
  await first.getByText('line 0').waitFor()
  assert.deepEqual(await lines(first), [...earlier, '<b>first: hello</b>'])
  await click(first, '#random')
  await first.getByText('No messages in #random.').waitFor()

  await enter(first, 'Label: value', 'no colon')
  await first.getByRole('alert').getByText('a colon').waitFor()
  assert.equal(await first.getByLabel('Label: value').inputValue(), 'no colon')
  await enter(first, 'Label: value', `Done 100%?: ${'long'.repeat(30)}`)
  await second.getByText('longlong').waitFor()
  assert.ok(await second.evaluate(() => document.documentElement.scrollWidth <= innerWidth), 'the page is wider than a phone')
  await click(second, 'Delete Done 100%?')
  await first.getByText('Pin a value').waitFor()

  const removed = await app.connect('red', 'deuxième')
  assert.equal((await app.post('remove', { name: 'first' }, removed.session)).status, 403)
  first.on('dialog', (dialog) => dialog.accept())
  await click(first, 'Remove deuxième')
  await second.getByText('You were removed from this team.').waitFor()
  await until(() => removed.client.state === 'closed')
  await first.getByLabel('deuxième is').waitFor({ state: 'detached' })
  const { session } = await (await app.post('sign-in', { team: 'red', name: 'deuxième' })).json()
  assert.equal((await app.post('token', {}, session)).status, 403)
}, { viewport: { width: 360, height: 740 } })

teamTest('the broker keeps teams apart, the server refuses bad requests, and no child outlives the command', async (app, t) => {
  const { client: insider } = await app.connect('red-2', 'same')
  const { client, session } = await app.connect('red', 'same')
  const { id } = await insider.send('/push/reminders', 'private', { delay: 60_000 })
  const call = insider.call('assistant', 'private')
  await until(() => call.text)
  await assert.rejects(client.cancelJob('reminders', id), { code: 'not_found' })
  await assert.rejects(client.resume('assistant', call.key).result, { code: 'not_found' })
  await call.cancel()

  const refused = (method, topic) => new Promise((resolve, onError) => client[method](topic, resolve, { onError, onReady: resolve }))
  const attempts = [
    client.send('/pub/chat/red-2/general', ''), client.history('/sub/chat/red-2/general', { last: 1 }), client.set('board/red-2/a', ''),
    client.set('teams/red/owner', ''), client.set('reminders/red/other/a', ''),
    ...['/sub/chat', '/sub/chat/red-2', '/pull/assistant', '/pull/reminders'].map((endpoint) => refused('subscribe', endpoint)),
    ...['board/red-2', 'teams/red-2', 'reminders/red', 'reminders/red-2/same'].map((topic) => refused('watch', topic)),
    ...['online/red-2', 'typing/red-2'].map((topic) => refused('who', topic)),
  ]
  assert.deepEqual((await Promise.allSettled(attempts)).map(({ reason }) => reason?.code), attempts.map(() => 'forbidden'))

  for (const team of ['red/same', '', '..', 7, 'x'.repeat(25)]) assert.equal((await app.post('sign-in', { team, name: 'a' })).status, 400)
  assert.equal((await app.post('sign-in', { team: 'red', name: 'a' }, '', 'http://localhost')).status, 403)
  const forged = session.replace(/^\w+/, Buffer.from('red-2/same').toString('hex'))
  for (const bad of ['', 'é', forged]) assert.equal((await app.post('token', {}, bad)).status, 401)

  const rival = await launch(t, new URL(app.origin).port)
  assert.deepEqual(await rival.exited, [1, null])
  assert.match(rival.output, /Set PORT to another/)
  assert.deepEqual(await app.stop(), [0, null])
  assert.equal(app.pids().length, 3)
  for (const pid of [...app.pids(), ...rival.pids()]) assert.throws(() => process.kill(pid, 0), { code: 'ESRCH' })
})

teamTest('answers, reminders and messages outlive a reload, the broker and the worker, and loss is shown', async (app) => {
  const page = await app.signIn('red', 'first')
  const answer = page.getByRole('article')
  await enter(page, 'Ask the assistant', 'One?')
  await answer.getByText('One?').waitFor()
  await app.whilePaused(app.pids('worker')[0], async () => {
    await page.reload()
    await answer.getByText('You asked: “One?”').waitFor()
    await click(page, 'Stop')
    await page.getByText('Stopped.').waitFor()
  })

  await page.getByLabel('When').selectOption('in 1 h')
  await enter(page, 'Remind me to…', 'never')
  await page.getByLabel('Cancel never').waitFor()
  const { client } = await app.connect('red', 'first')
  const [topic] = await new Promise((resolve) => client.watch('reminders/red/first', (values) => resolve(values.keys())))
  await click(page, 'Cancel never')
  await page.getByText('Only you see these').waitFor()
  await assert.rejects(client.cancelJob('reminders', topic.split('/').at(-1)), { code: 'not_found' })

  await enter(page, 'Message #general', 'before')
  await emptied(page, 'Message #general')
  await page.getByLabel('When').selectOption('in 5 s')
  await enter(page, 'Remind me to…', 'stretch')
  await emptied(page, 'Remind me to…')
  await enter(page, 'Ask the assistant', 'Two?')
  await answer.getByText('Two?').waitFor()
  await page.reload()
  await answer.getByText('Two?').waitFor()
  await app.whilePaused(app.pid, async () => {
    app.kill('worker')
    app.kill('broker')
    await page.getByText('Connecting…').waitFor()
    await enter(page, 'Message #general', 'meanwhile')
    await page.getByText('Sending…').waitFor()
  })
  await answer.getByText('That is all.').waitFor()
  assert.equal((await answer.textContent()).match(/You asked/g).length, 1)
  await page.getByLabel('Dismiss stretch').waitFor()
  await emptied(page, 'Message #general')
  assert.deepEqual(await lines(page), ['before', 'meanwhile'])
  assert.deepEqual(await page.getByRole('alert').allTextContents(), [])

  await app.whilePaused(app.pid, async () => {
    app.kill('broker')
    await page.getByText('Connecting…').waitFor()
    rmSync(join(app.home, 'data'), { recursive: true })
  })
  await page.getByText('Some messages were lost').waitFor()
})
