import assert from 'node:assert/strict'
import { test } from 'node:test'
import { startBroker } from './support/broker.mjs'
import { connect, listen, numbered, setUp, whileAway } from './support/client.mjs'
import { sign, startGuardedBroker } from './support/tokens.mjs'
import { until } from './support/wait.mjs'

const bodiesOf = ({ messages }) => messages.map(({ body }) => body)

test('history pages backwards and forwards, and its position leads into a subscription', async (t) => {
  const { client } = await setUp(t)
  const start = await client.history('/sub/a b', { last: 0 })
  const sent = await Promise.all([...numbered(4), new Uint8Array([255])].map((body) => client.send('/pub/a b/c', body)))
  const newest = await client.history('/sub/a b?last=2')
  const { ts, ...message } = newest.messages[1]
  assert.deepEqual([message, typeof ts, newest.more], [{ ...sent[4], topic: 'a b/c', body: new Uint8Array([255]) }, 'number', true])
  const older = await client.history('/sub/a b', { last: 5, before: newest.messages[0].id })
  assert.deepEqual([bodiesOf(older), older.more], [['m0', 'm1', 'm2'], false])
  const page = await client.history('/sub/a b', { after: start.next, limit: 3 })
  assert.deepEqual([bodiesOf(page), page.more], [['m0', 'm1', 'm2'], true])
  assert.equal((await client.history('/sub/a b', { since: new Date(ts), limit: 1000 })).messages.at(-1).id, sent[4].id)
  assert.deepEqual(bodiesOf(await client.history('/sub/a b', { latest: true })), [new Uint8Array([255])])
  const rest = listen(client, '/sub/a b', { after: page.next })
  await rest.gets('ready')
  assert.deepEqual(rest.log, ['m3', new Uint8Array([255]), 'ready'])
})

test("a bus's history has the client's own messages too", async (t) => {
  const { client } = await setUp(t)
  await client.send('/bus/a', 'own')
  assert.deepEqual(bodiesOf(await client.history('/bus/a', { last: 5 })), ['own'])
})

test('history tells of what is missing, and refuses a bad request', async (t) => {
  const { client } = await setUp(t, '--retain', '0')
  const { id } = await client.send('/pub/a', 'one')
  await client.send('/pub/a', 'two')
  assert.equal((await client.history('/sub/a', { after: id })).lost, 'expired')
  assert.equal((await client.history('/sub/a', { last: 5 })).partial, true)
  await assert.rejects(client.history('/pull/a', { last: 1 }), { code: 'bad_request' })
  await assert.rejects(client.history('/sub/a', { last: 1, latest: true }), { code: 'bad_request', endpoint: '/sub/a' })
  await client.close()
  await assert.rejects(client.history('/sub/a', { last: 1 }), { code: 'closed' })
})

test('history asks for a token that grants it', async (t) => {
  const broker = await startGuardedBroker(t)
  const { client } = connect(t, broker.url, { token: ({ endpoints }) => sign({ allow: ['/pub/a', ...endpoints.filter((path) => path === '/sub/a')] }) })
  await client.send('/pub/a', 'one')
  assert.deepEqual(bodiesOf(await client.history('/sub/a', { last: 1 })), ['one'])
  await assert.rejects(client.history('/sub/b', { last: 1 }), { code: 'forbidden' })
})

test('a quiet subscription in one of several logs keeps up with its log', async (t) => {
  const { broker, proxy, client, read } = await setUp(t, '--retain', 'ticks=0', '--ping', '1s')
  const [quiet, other] = [listen(client, '/sub/ticks/quiet'), listen(client, '/sub/news')]
  await other.gets('ready')
  const id = await broker.post('/pub/ticks/busy', 'not kept')
  await until(() => read.includes(`/multi/at/sub/ticks/quiet?id=${id}\r\n`))
  const readies = quiet.log.length
  await whileAway(client, proxy, () => broker.post('/pub/news', 'meanwhile'))
  await Promise.all([quiet.gets('ready', readies + 1), other.gets('meanwhile')])
  assert.deepEqual([...quiet.log, ...other.log].filter((entry) => entry !== 'ready'), ['meanwhile'])
})

test('an at moves only its own subscription, and not before that has caught up', async (t) => {
  const broker = await startBroker(t)
  const { client, sockets, wrote } = connect(t, broker.url)
  await Promise.all(['/sub/a', '/sub/b'].map((endpoint) => listen(client, endpoint).gets('ready')))
  listen(client, '/sub/c')
  for (const topic of ['a', 'c']) sockets[0].onmessage({ data: `/multi/at/sub/${topic}?id=moved-1\r\n` })
  wrote.length = 0
  sockets[0].onclose({ code: 1006 })
  await until(() => wrote.length >= 3)
  assert.deepEqual(wrote.slice(0, 3).map((frame) => frame.includes('after=moved-1')), [true, false, false])
})
