import assert from 'node:assert/strict'
import { once } from 'node:events'
import { test } from 'node:test'
import { createElement } from 'react'
import { renderToString } from 'react-dom/server'
import { HermodProvider, useCall, useConnection, useHermod, usePresence, useSubscription, useValues } from '../react.mjs'
import { startBroker } from './support/broker.mjs'
import { browserTest } from './support/browser.mjs'
import { connect } from './support/client.mjs'
import { startProxy } from './support/proxy.mjs'
import { openHooks } from './support/react.mjs'
import { sign, startGuardedBroker } from './support/tokens.mjs'
import { until } from './support/wait.mjs'

test('on a server the hooks give their first state, and nothing connects', () => {
  function Page() {
    const { send } = useHermod()
    return [
      typeof send, useConnection().state, useSubscription('/sub/a').messages.length, useValues('a').ready,
      usePresence('a', { body: 'me' }).members.size, useCall('q', { persist: 'p' }).status,
    ].join()
  }
  const WebSocket = class { constructor() { assert.fail('it has connected') } }
  const html = renderToString(createElement(HermodProvider, { WebSocket, token: assert.fail }, createElement(Page)))
  assert.equal(html, 'function,connecting,0,false,0,idle')
  assert.throws(() => renderToString(createElement(Page)), /need a <HermodProvider>/)
})

browserTest('strict mode makes one socket and no repeats, and a new topic never shows the old messages', async (t, page) => {
  const { url, post } = await startBroker(t)
  const { show, shows, renders, sockets } = await openHooks(t, page)
  for (const topic of ['a', 'a', 'b']) await post(`/pub/${topic}`, `old ${topic}`)
  await show({ url }, ['useSubscription', '/sub/a', { last: 5, keep: 3 }])
  await shows({ ready: true, bodies: ['old a', 'old a'] })
  await page.evaluate(() => ['1', '2'].forEach((body) => window.broker.send('/pub/a', body)))
  await shows({ bodies: ['old a', '1', '2'] })
  await show({ url }, ['useSubscription', '/sub/b', { last: 5 }])
  await shows({ ready: true, bodies: ['old b'] })
  assert.deepEqual((await renders()).filter(({ given, bodies }) => given === '/sub/b' && bodies.some((body) => body !== 'old b')), [])
  await show({ url }, ['useSubscription', null])
  await shows({ ready: false, bodies: [] })
  await show({ url }, ['useSubscription', '/pull/q'])
  await shows({ error: 'bad_request' })
  assert.equal(sockets.length, 1)
  await page.evaluate(() => window.app.unmount())
  await until(() => sockets[0].isClosed())
})

browserTest('loadOlder scrolls back to the start, and what it has loaded stays', async (t, page) => {
  const { url, post } = await startBroker(t)
  const { show, shows, act } = await openHooks(t, page)
  for (const body of '12345') await post('/pub/a', body)
  await show({ url }, ['useSubscription', '/sub/a?last=2', { keep: 3 }], ['useSubscription', '/sub/a', { last: 1 }])
  await shows({ ready: true, bodies: ['4', '5'] })
  assert.deepEqual(await page.evaluate(() => Promise.all([1, 2].map(() => window.renders[0].at(-1).loadOlder(2)))), [true, true])
  assert.equal(await act('loadOlder'), false)
  await post('/pub/a', '6')
  await shows({ bodies: [...'123456'], partial: false })
  await shows({ bodies: ['5', '6'] }, 1)
})

browserTest('loadOlder ends although messages keep coming into a full list', async (t, page) => {
  const { url, post } = await startBroker(t)
  const { show, shows, act } = await openHooks(t, page)
  for (const body of ['1', '2', '3']) await post('/pub/a', body)
  await show({ url }, ['useSubscription', '/sub/a', { last: 2, keep: 2 }])
  await shows({ ready: true, bodies: ['2', '3'] })
  await page.evaluate(() => {
    const { fetch } = window
    let reads = 0
    window.fetch = async (...request) => {
      if (++reads > 3) throw new Error('it reads for ever')
      const { id } = await window.broker.send('/pub/a', 'new')
      while (window.renders[0].at(-1).messages.at(-1).id !== id) await new Promise(requestAnimationFrame)
      return fetch(...request)
    }
  })
  await act('loadOlder')
  await shows({ bodies: ['1', '2', '3', 'new'] })
})

browserTest('loadOlder waits for the backlog', async (t, page) => {
  const { url, post } = await startBroker(t)
  const proxy = Object.assign(await startProxy(t, url), { refusing: true })
  const { show, shows } = await openHooks(t, page)
  for (const body of '12345') await post('/pub/a', body)
  await show({ url: proxy.url }, ['useSubscription', '/sub/a', { last: 3 }])
  await shows({ ready: false })
  await page.evaluate(() => void window.renders[0].at(-1).loadOlder(1))
  proxy.refusing = false
  await shows({ bodies: [...'2345'] })
})

browserTest('an outage and a loss are shown', async (t, page) => {
  const [first, second] = [await startBroker(t), await startBroker(t)]
  const proxy = await startProxy(t, first.url)
  const { show, shows } = await openHooks(t, page)
  await show({ url: proxy.url }, ['useSubscription', '/sub/a'], ['useConnection'])
  await shows({ ready: true, lost: undefined })
  await shows({ state: 'open' }, 1)
  Object.assign(proxy, { refusing: true, target: second.url }).cut()
  await shows({ state: 'connecting' }, 1)
  proxy.refusing = false
  await shows({ lost: 'reset' })
  await shows({ state: 'open' }, 1)
})

browserTest("a new token keeps the socket and retries what was refused, and another user's starts afresh", async (t, page) => {
  const { url } = await startGuardedBroker(t)
  const { client } = connect(t, url, { token: await sign({ allow: ['/set', '/pub'] }) })
  const { show, shows, sockets } = await openHooks(t, page)
  const calls = [['useValues', 'board'], ['useSubscription', '/sub/a'], ['useConnection']]
  await client.set('board/x', '1')
  await show({ url, token: await sign({ sub: 'ada', allow: ['/sub/a'] }) }, ...calls)
  await shows({ error: 'forbidden' })
  await shows({ ready: true }, 1)
  await client.send('/pub/a', 'for Ada')
  await show({ url, token: await sign({ sub: 'ada', allow: ['/sub/a', '/get/board'] }) }, ...calls)
  await shows({ error: undefined, ready: true, bodies: ['1'] })
  await shows({ bodies: ['for Ada'] }, 1)
  assert.equal(sockets.length, 1)
  await show({ url, token: await sign({ sub: 'bob', allow: ['/sub/a'] }) }, ...calls)
  await shows({ error: 'forbidden', bodies: [] })
  await shows({ ready: true, bodies: [] }, 1)
  await until(() => sockets[0].isClosed())
  await show({ url, token: 'nonsense' }, ...calls)
  await shows({ state: 'connecting', error: 'unauthorized' }, 2)
})

browserTest("a token function that answers for another user leaves nothing of the first one's on show", async (t, page) => {
  const { url } = await startGuardedBroker(t)
  const { client } = connect(t, url, { token: await sign({ allow: ['/pub', '/pull'] }) })
  const { shows, act } = await openHooks(t, page)
  client.work('q', () => 'for Ada')
  await page.evaluate((props) => {
    window.token = props.token
    window.show({ ...props, token: () => window.token }, ['useSubscription', '/sub/ada'], ['useCall', 'q'], ['useSubscription', '/sub/all'])
  }, { url, token: await sign({ sub: 'ada', allow: ['/sub', '/call'] }) })
  await shows({ ready: true })
  await client.send('/pub/ada', 'for Ada')
  await act('start', [], 1)
  await shows({ bodies: ['for Ada'] })
  await shows({ result: 'for Ada' }, 1)
  await page.evaluate((token) => {
    window.token = token
    return window.broker.refresh()
  }, await sign({ sub: 'bob', allow: ['/sub/all', '/call'] }))
  await shows({ error: 'forbidden', bodies: [] })
  await shows({ status: 'idle', result: undefined }, 1)
  await shows({ ready: true }, 2)
})

browserTest('a hidden tree lets go of its socket and comes back, and a client of your own stays open', async (t, page) => {
  const { url, post } = await startBroker(t)
  const { show, shows, sockets } = await openHooks(t, page)
  await show({ url }, ['useValues', 'a'])
  await shows({ ready: true })
  await show({ url, hidden: true }, ['useValues', 'a'])
  await until(() => sockets[0].isClosed())
  await post('/set/a', 'meanwhile')
  await show({ url }, ['useValues', 'a'])
  await shows({ bodies: ['meanwhile'], error: undefined })
  await page.evaluate((base) => window.show({ client: (window.own = new Hermod(base)) }, ['useValues', 'a']), url)
  await until(() => sockets[1].isClosed())
  await shows({ bodies: ['meanwhile'] })
  await page.evaluate(() => window.app.unmount())
  assert.ok((await page.evaluate(() => window.own.send('/pub/a', ''))).id)
})

browserTest('presence joins, follows its body and topic, and leaves', async (t, page) => {
  const { url } = await startBroker(t)
  const { show, shows, act } = await openHooks(t, page)
  const watcher = ['usePresence', 'room']
  await show({ url }, ['usePresence', 'room/1', { body: 'here' }], watcher)
  await shows({ ready: true, bodies: ['here'] })
  await show({ url }, ['usePresence', 'room/1', { body: 'typing' }], watcher)
  await shows({ bodies: ['typing'] })
  await act('update', ['at 3,4'])
  await shows({ bodies: ['at 3,4'] })
  await act('update', ['x'.repeat(5000)])
  await shows({ error: 'too_large' })
  await act('update', ['short'])
  await shows({ error: undefined, bodies: ['short'] })
  await show({ url }, ['usePresence', 'room/2', { body: 'moved', watch: false }], watcher)
  await shows({ bodies: ['moved'] }, 1)
  await shows({ bodies: [], error: undefined })
  await show({ url }, null, watcher)
  await shows({ bodies: [] }, 1)
})

browserTest('a call streams, survives a reload, and can be stopped', async (t, page) => {
  const { url } = await startBroker(t)
  const { show, shows, act } = await openHooks(t, page)
  const jobs = []
  connect(t, url).client.work('ai', (prompt, job) => new Promise((resolve, reject) => {
    jobs.push({ ...job, prompt, resolve, reject })
    job.write('Once ')
    job.signal.onabort = resolve
  }))
  const call = ['useCall', 'ai', { persist: 'chat' }]
  const reload = () => page.reload().then(() => show({ url }, call))
  await show({ url }, call)
  await shows({ status: 'idle' })
  const key = await act('start', ['a story'])
  await shows({ status: 'running', text: 'Once ', key })
  await reload()
  jobs[0].write('upon')
  await shows({ status: 'running', text: 'Once upon', key })
  jobs[0].resolve('The end')
  await shows({ status: 'done', result: 'The end' })

  await act('start', ['another'])
  await shows({ status: 'running', text: 'Once ', result: undefined })
  await Promise.all([once(jobs[1].signal, 'abort'), act('cancel')])
  await shows({ status: 'cancelled', error: undefined })
  const options = { key: 'a-key-of-16-bytes' }
  await act('start', [{ not: 'a body' }, options])
  await shows({ status: 'failed', error: 'bad_request' })
  await act('start', ['mended', options])
  await shows({ status: 'running', text: 'Once ' })
  await act('reset')
  await shows({ status: 'idle', key: undefined })
  await show({ url }, ['useCall', 'ai', { resume: key }])
  await shows({ status: 'done', text: 'Once upon' })
  assert.deepEqual(jobs.map(({ prompt }) => prompt), ['a story', 'another', 'mended'])
})

browserTest('a call that is not saved outlasts a time in a hidden tree, as it does the second effect of strict mode', async (t, page) => {
  const { url } = await startBroker(t)
  const { show, shows, act, sockets } = await openHooks(t, page)
  await show({ url }, ['useCall', 'ai'])
  await shows({ status: 'idle' })
  await act('start', ['ask', { wait: 0 }])
  const finish = await new Promise((started) => connect(t, url).client.work('ai', () => new Promise(started)))
  await show({ url, hidden: true }, ['useCall', 'ai'])
  await until(() => sockets[0].isClosed())
  finish('answer')
  await show({ url }, ['useCall', 'ai'])
  await shows({ status: 'done', result: 'answer' })
})

browserTest('a saved call that the broker has forgotten fails, unless its end was shown', async (t, page) => {
  const [first, second] = [await startBroker(t), await startBroker(t)]
  const { show, shows, act } = await openHooks(t, page)
  const calls = [['useCall', 'ai', { persist: 'waiting' }], ['useCall', 'ai', { persist: 'ended' }]]
  await show({ url: first.url }, ...calls)
  await shows({ status: 'idle' }, 1)
  await act('start', ['never answered'])
  await act('start', ['stopped'], 1)
  await act('cancel', [], 1)
  await shows({ status: 'cancelled' }, 1)
  await page.reload()
  await show({ url: second.url }, ...calls)
  await shows({ status: 'failed', error: 'not_found' })
  await until(() => page.evaluate(() => !sessionStorage.length))
  await shows({ status: 'idle' }, 1)
})
