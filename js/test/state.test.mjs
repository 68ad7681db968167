import assert from 'node:assert/strict'
import { test } from 'node:test'
import { startBroker } from './support/broker.mjs'
import { connect, listen, numbered, setUp, watch, whileAway } from './support/client.mjs'
import { startProxy } from './support/proxy.mjs'
import { until } from './support/wait.mjs'

const remove = (broker, topic) => fetch(`${broker.url}/set/${topic}`, { method: 'DELETE' })

/** Cuts the next connection just before the frame that holds mark. */
function cutNextAt(proxy, mark) {
  proxy.onConnection = (connection) => {
    connection.cutAt(mark)
    proxy.onConnection = () => {}
  }
}

test('get sees what set and delete have done, for any topic and body', async (t) => {
  const { client } = await setUp(t, '--memory')
  for (const topic of ['a', 'a b/100%?#&+$1', 'é/😀', '..', 'a/../b', 'a/./.c', 'a\\b', '%41']) {
    for (const body of ['text', '', new Uint8Array([0, 255, 13])]) {
      const { id } = await client.set(topic, body)
      const { ts, ...value } = await client.get(topic)
      assert.deepEqual([value, typeof ts], [{ id, body }, 'number'])
    }
    await client.delete(topic)
    assert.equal(await client.get(topic), undefined)
  }
  await Promise.all(['tree', 'tree/a', 'tree/b'].map((topic) => client.set(topic, topic)))
  await client.delete('tree')
  assert.deepEqual([await client.get('tree'), (await client.get('tree/a')).body], [undefined, 'tree/a'])
  await client.delete('tree', { tree: true })
  assert.equal(await client.get('tree/b'), undefined)
  for (const topic of ['', '\ud800', 'x'.repeat(2000)]) {
    for (const call of [client.get, client.delete]) await assert.rejects(call(topic), { code: 'bad_request' })
  }
})

test('a get waits out an outage, works under a prefix, and fails when the client closes', async (t) => {
  const broker = await startBroker(t, '--memory')
  const proxy = await startProxy(t, broker.url, { prefix: '/some/prefix' })
  const { client } = connect(t, proxy.url.replace('//', '//user:password@'))
  await client.set('a', '1')
  let value
  await whileAway(client, proxy, () => void (value = client.get('a')))
  assert.equal((await value).body, '1')
  const unanswered = client.get('a')
  client.close()
  await assert.rejects(unanswered, { code: 'closed' })
})

test('a refused set is written once, and holds up no other send', async (t) => {
  const { client, wrote, sockets } = await setUp(t, '--memory', '--state-bytes', '4096')
  const { id } = await client.set('a', 'first', { ifId: null })
  const outcomes = await Promise.allSettled([
    client.set('a', 'x', { ifId: null }),
    client.set('a', 'x', { ifId: '' }),
    client.set('big', 'x'.repeat(5000)),
    client.set('a', 'second', { ifId: id }),
    client.delete('a', { ifId: id }),
    client.send('/pub/a', 'x'),
  ])
  assert.deepEqual(outcomes.map(({ reason }) => reason?.code), ['conflict', 'bad_request', 'state_full', undefined, 'conflict', undefined])
  assert.deepEqual([(await client.get('a')).body, wrote.length, sockets.length], ['second', 7, 1])
})

test('a conditional set whose answer is lost does not conflict with itself', async (t) => {
  const { client, proxy, sockets } = await setUp(t, '--memory')
  await client.set('other', '')
  proxy.connections[0].cutAt('/multi/sent/set/lock')
  assert.equal((await client.set('lock', 'mine', { ifId: null })).id, (await client.get('lock')).id)
  assert.equal(sockets.length, 2)
})

test('watchers share a subscription, and each gets whole maps of its own', async (t) => {
  const { client, wrote } = await setUp(t, '--memory')
  const empty = watch(client, 'nothing')
  await Promise.all([client.set('d/a', '1'), client.set('d/b', '2'), empty.shows({})])
  const first = watch(client, 'd')
  await first.shows({ 'd/a': '1', 'd/b': '2' })
  assert.deepEqual(first.maps[0].get('d/a'), await client.get('d/a'))
  first.maps[0].clear()
  const late = watch(client, 'd')
  await null
  assert.deepEqual(late.log, first.log)

  first.stop()
  await client.delete('d/a')
  await late.shows({ 'd/b': '2' })
  assert.deepEqual([first.log.length, late.changes, late.maps[0].size], [1, [['d/a', 'd/b'], ['d/a']], 2])
  assert.equal(wrote.filter((frame) => frame.startsWith('/get/d')).length, 1)
})

test('changes that arrive together cost one map', async (t) => {
  const { client, sockets } = await setUp(t, '--memory')
  const watcher = watch(client, 'd')
  await watcher.shows({})
  const [receive, held] = [sockets[0].onmessage, []]
  sockets[0].onmessage = (event) => (event.data.startsWith('/get/') ? held.push(event) : receive(event))
  await Promise.all(numbered(200, 'd/').map((topic) => client.set(topic, 'x')))
  await until(() => held.length === 200)
  for (const event of held) await receive(event)
  await until(() => watcher.maps.at(-1).size === 200)
  assert.deepEqual(watcher.changes, [[], numbered(200, 'd/')])
})

test('a first listing that is cut leaves no trace', async (t) => {
  const { broker, client, proxy } = await setUp(t, '--memory')
  for (const topic of ['a', 'b', 'c']) await client.set(`d/${topic}`, topic)
  proxy.refusing = true
  proxy.connections[0].cutAt('topic=d/c')
  const [watcher, listener] = [watch(client, 'd'), listen(client, '/get/d')]
  await until(() => client.state === 'connecting')
  await remove(broker, 'd/a')
  proxy.refusing = false
  await listener.gets('ready')
  assert.deepEqual([watcher.log, listener.log], [[{ 'd/b': 'b', 'd/c': 'c' }], ['b', 'c', 'ready']])
})

test('a resume shows all that was missed at once, and starts from no tick and no part of a listing', async (t) => {
  const { broker, client, proxy, read, wrote } = await setUp(t, '--memory', '--ping', '1s')
  const watcher = watch(client, 'd')
  await watcher.shows({})
  const { id } = await client.set('d/a', 'old')
  await watcher.shows({ 'd/a': 'old' })
  await client.send('/pub/other', 'moves the log')
  read.length = wrote.length = 0
  await until(() => read.some((frame) => frame.startsWith('/multi/tick')))
  await whileAway(client, proxy, async () => {
    await broker.post('/set/d/c', 'older')
    await broker.post('/set/d/b', 'newer')
    await remove(broker, 'd/a')
    cutNextAt(proxy, 'topic=d/c')
  })
  await watcher.shows({ 'd/b': 'newer', 'd/c': 'older' })
  const positions = wrote.flatMap((frame) => /after=([^&]*)/.exec(frame)?.[1] ?? [])
  assert.deepEqual([watcher.log.length, new Set(positions), positions.length > 1], [3, new Set([id]), true])
})

test('after a reset the old map stands until the new one is whole', async (t) => {
  const { client, proxy } = await setUp(t, '--memory')
  const successor = await startBroker(t, '--memory')
  for (const topic of ['b', 'c']) await successor.post(`/set/d/${topic}`, topic)
  await client.set('d/a', 'a')
  const losses = []
  client.on('lost', ({ endpoint }) => losses.push(endpoint))
  const [watcher, listener, alone] = [watch(client, 'd'), listen(client, '/get/d'), watch(client, 'd/a')]
  await alone.shows({ 'd/a': 'a' })
  await whileAway(client, proxy, () => {
    proxy.target = successor.url
    cutNextAt(proxy, 'topic=d/c')
  })
  await Promise.all([listener.gets('ready', 2), alone.shows({})])
  assert.deepEqual(watcher.log, [{ 'd/a': 'a' }, { 'd/b': 'b', 'd/c': 'c' }])
  assert.deepEqual(watcher.changes[1], ['d/a', 'd/b', 'd/c'])
  assert.deepEqual([listener.log, losses], [['a', 'ready', 'lost reset', 'b', 'c', 'ready'], ['/get/d']])
})

test('a reset on an open socket ends with an ok that answers no request', async (t) => {
  const { client, sockets } = await setUp(t, '--memory')
  await client.set('d/a', 'a')
  const watcher = watch(client, 'd')
  await watcher.shows({ 'd/a': 'a' })
  for (const data of ['/multi/lost/get/d?reason=reset\r\n', '/get/d?id=x-1&ts=1&topic=d/b\r\nb', '/multi/ok/get/d?id=x-1\r\n']) sockets[0].onmessage({ data })
  assert.deepEqual(watcher.log, [{ 'd/a': 'a' }, { 'd/b': 'b' }])
})

test('send and subscribe take /set and /get, and mark a deletion', async (t) => {
  const { client } = await setUp(t, '--memory')
  const listener = listen(client, '/get/d')
  await listener.gets('ready')
  await client.send('/set/d/kept', 'kept')
  await client.send('/set/d/brief?ttl=1', 'brief')
  await client.set('d/short', 'short', { ttl: 1 })
  const gone = () => listener.messages.filter((message) => message.gone).map(({ topic }) => topic)
  await until(() => gone().length === 2)
  assert.deepEqual(gone().sort(), ['d/brief', 'd/short'])

  const late = listen(client, '/get/d')
  await late.gets('ready')
  assert.deepEqual([late.log, late.messages], [['kept', 'ready'], [listener.messages[0]]])
})
