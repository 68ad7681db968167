// A later listener that asks for a backlog of its own.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import WebSocket from 'ws'
import { connect, listen, numbered, setUp, watch, whileAway } from './support/client.mjs'
import { sign, startGuardedBroker } from './support/tokens.mjs'
import { until } from './support/wait.mjs'

const bodiesOf = ({ log }) => log.filter((entry) => entry !== 'ready')
const openOnes = (sockets) => sockets.filter((socket) => socket.readyState !== WebSocket.CLOSED).length

test('it gets that and then what is live, with no gap or repeat, also across a cut', async (t) => {
  const { broker, proxy, client, errors } = await setUp(t)
  const sender = connect(t, broker.url).client
  const bodies = numbered(3000)
  const send = (from, to) => Promise.all(bodies.slice(from, to).map((body) => sender.send('/pub/a', body)))
  const first = listen(client, '/sub/a')
  await first.gets('ready')
  const [{ id }] = await send(0, 1500)
  proxy.onConnection = (connection) => proxy.connections.length === 2 && connection.cutAt('m700')
  const later = listen(client, '/sub/a', { after: id })
  await Promise.all([send(1500, 2500), later.gets('m1')])
  await whileAway(client, proxy, () => send(2500))
  await Promise.all([first.gets('m2999'), later.gets('m2999')])
  assert.deepEqual([bodiesOf(first), bodiesOf(later), errors], [bodies, bodies.slice(1), []])
})

test('what the client sends after it has subscribed is covered, and on a bus left out', async (t) => {
  const { broker, client } = await setUp(t)
  await Promise.all(['/sub/a', '/bus/a'].map((endpoint) => listen(client, endpoint).gets('ready')))
  const [news, room] = ['/sub/a', '/bus/a'].map((endpoint) => listen(client, endpoint, { last: 0 }))
  await Promise.all(['/pub/a', '/bus/a'].map((endpoint) => client.send(endpoint, 'own')))
  await broker.post('/bus/a', 'marker')
  await Promise.all([news.gets('own'), room.gets('marker')])
  assert.deepEqual([news.log, room.log], [['ready', 'own'], ['ready', 'marker']])
})

test('later listeners share spare sockets, which are bounded and end with them', async (t) => {
  const { client, sockets } = await setUp(t)
  const listeners = ['/sub/a', '/sub/b'].flatMap((endpoint) => numbered(9).map(() => listen(client, endpoint, { last: 1 })))
  await listen(client, '/sub/a', { last: 1 }).gets('error too_many')
  await Promise.all(listeners.map((listener) => listener.gets('ready')))
  assert.equal(sockets.length, 9)
  client.unsubscribe('/sub/a')
  for (const listener of listeners.slice(11)) listener.stop()
  await until(() => openOnes(sockets) === 2)
  await client.send('/pub/b', 'still')
  await Promise.all(listeners.slice(9, 11).map((listener) => listener.gets('still')))
  await client.close()
  await until(() => !openOnes(sockets))
})

test('the end of a spare socket costs the client neither a job nor a membership', async (t) => {
  const { broker, client, sockets, errors } = await setUp(t, '--memory')
  client.join('room', 'me')
  const call = client.call('q')
  const finish = await new Promise((started) => client.work('q', () => new Promise(started)))
  listen(client, '/sub/a')
  const later = listen(client, '/sub/a', { last: 1 })
  await later.gets('ready')
  later.stop()
  await until(() => openOnes(sockets) === 1)
  await client.send('/pub/marker', '')
  finish('done')
  assert.deepEqual([await call.result, call.try, (await (await fetch(`${broker.url}/who/room`)).json()).total, errors], ['done', 1, 1, []])
})

test('a watcher gets all values beside a listener that only follows changes', async (t) => {
  const { client } = await setUp(t, '--memory')
  const { id } = await client.set('a/old', '1')
  await listen(client, '/get/a', { after: id }).gets('ready')
  await watch(client, 'a').shows({ 'a/old': '1' })
})

test('it follows a change of user, and the token function is told of all endpoints', async (t) => {
  const broker = await startGuardedBroker(t)
  let user = 'fry'
  let asked
  const { client } = connect(t, broker.url, { token: ({ endpoints }) => ((asked = endpoints), sign({ sub: user, allow: [`/sub/${user}`] })) })
  await Promise.all(['/sub/fry', '/sub/fry/b'].map((endpoint) => listen(client, endpoint).gets('ready')))
  const later = listen(client, '/sub/fry', { last: 1 })
  await later.gets('ready')
  assert.deepEqual(asked, ['/sub/fry', '/sub/fry/b'])
  user = 'leela'
  await client.refresh()
  await later.gets('error forbidden')
})

for (const [kind, wrap, log] of [['fixed', (token) => token, ['error too_many']], ['renewable', (token) => () => token, []]]) {
  test(`a spare socket with a ${kind} token that the broker has no room for is reported, and holds up no send`, async (t) => {
    const broker = await startGuardedBroker(t, '--max-user-connections', '1')
    const { client, errors } = connect(t, broker.url, { token: wrap(await sign({ sub: 'fry', allow: ['/'] })) })
    const first = listen(client, '/sub/a')
    await first.gets('ready')
    const later = listen(client, '/sub/a', { last: 1 })
    await client.send('/pub/a', 'sent')
    await first.gets('sent')
    assert.deepEqual([errors[0].code, later.log, client.state], ['too_many', log, 'open'])
  })
}
