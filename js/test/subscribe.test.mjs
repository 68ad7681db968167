import assert from 'node:assert/strict'
import { test } from 'node:test'
import { connect, listen, setUp } from './support/client.mjs'
import { until } from './support/wait.mjs'

test('a client that only subscribes gets what is posted', async (t) => {
  const { broker, client } = await setUp(t)
  const news = listen(client, '/sub/news')
  await news.gets('ready')
  const before = Date.now()
  const id = await broker.post('/pub/news/eu', 'one\r\ntwo')
  await news.gets('one\r\ntwo')
  const [{ ts, ...rest }] = news.messages
  assert.deepEqual(rest, { id, topic: 'news/eu' })
  assert.ok(before <= ts && ts <= Date.now())
})

test('a bus peer gets its own messages only with echo', async (t) => {
  const { broker, client } = await setUp(t)
  const other = connect(t, broker.url).client
  const [quiet, echoing] = [listen(client, '/bus/room'), listen(other, '/bus/room', { echo: true })]
  await echoing.gets('ready')
  await client.send('/bus/room', 'first')
  await other.send('/bus/room', 'second')
  await Promise.all([quiet.gets('second'), echoing.gets('second')])
  assert.deepEqual(quiet.log, ['ready', 'second'])
  assert.deepEqual(echoing.log, ['ready', 'first', 'second'])
})

test('the options of a queue do not cost a bus its echo', async (t) => {
  const { broker, client } = await setUp(t)
  const room = listen(client, '/bus/room', { echo: true, ack: true })
  await client.send('/bus/room', 'own')
  await broker.post('/bus/room', 'marker')
  await room.gets('marker')
  assert.deepEqual(room.log, ['ready', 'own', 'marker'])
})

test('an escaped topic arrives as it was', async (t) => {
  const { broker, client } = await setUp(t)
  for (const topic of ['a b', 'a+b', 'a%20b', '100%', 'a%2Fb', 'why?ref=1&x#y', 'größe/☃/😀', '../.', '/x//', "it's (*)!", '\u2028']) {
    const listener = listen(client, `/sub/${encodeURIComponent(topic)}`)
    await client.send(`/pub/${topic.replace(/[%?#]/g, encodeURIComponent)}`, 'sent')
    await client.send(`/pub/${encodeURIComponent(topic)}`, new Uint8Array([1]))
    await broker.post(`/pub/${encodeURIComponent(topic)}`, 'posted')
    await listener.gets('posted')
    assert.deepEqual(listener.log, ['ready', 'sent', new Uint8Array([1]), 'posted'])
    assert.deepEqual(listener.messages.map((message) => message.topic), [topic, topic, topic])
  }
})

test('spellings of one path share a subscription, and a query is the same as options', async (t) => {
  const { broker, client, wrote } = await setUp(t)
  for (const body of ['older', 'old']) await broker.post('/bus/a%20%C3%A9', body)
  const sharing = [
    listen(client, '/bus/a é?echo=1&last=2', { last: 1, echo: undefined }),
    listen(client, '/bus/%61%20%c3%a9#end', { echo: true }),
    listen(client, `${broker.url}/bus%2Fa é?echo=yes&latest=0`),
  ]
  const quiet = listen(client, '/bus/a é?echo=0')
  const [first, repeat] = await Promise.all(['own', 'repeat'].map((body) => client.send('/bus/a%20é?key=my+key', body)))
  await client.send('/bus/a é', 'marker')
  await sharing[2].gets('marker')
  for (const { log } of sharing) assert.deepEqual(log, ['old', 'ready', 'own', 'marker'])
  assert.deepEqual([quiet.log, repeat], [['error conflict'], first])
  await assert.rejects(client.send('/pub/100%', ''), { code: 'bad_request', message: /%25/ })
  client.unsubscribe('/bus/100%')
  client.unsubscribe('/bus/a%20é?last=1')
  assert.match(wrote.at(-1), /^\/multi\/stop\/bus\/a%20%C3%A9\?/)
})

test('a bad subscription is refused, sends nothing and harms no other', async (t) => {
  const { client, sockets, errors } = await setUp(t)
  const good = listen(client, '/sub/a')
  const refusals = [
    ['/pub/a', {}, 'bad_request'],
    ['sub/a', {}, 'bad_request'],
    ['/sub/', {}, 'bad_request'],
    ['/sub/line\r\nend', {}, 'bad_request'],
    ['/sub/\ud800', {}, 'bad_request'],
    ['/sub/100%', {}, 'bad_request'],
    ['/sub/%ff', {}, 'bad_request'],
    ['/sub/b?after=%zz', {}, 'bad_request'],
    ['/sub/b?last=1', { latest: true }, 'bad_request'],
    ['/pull/b?ack=yes', {}, 'bad_request'],
    [`/sub/${'x'.repeat(2000)}`, {}, 'bad_request'],
    [`/sub/${'x'.repeat(20_000)}`, {}, 'bad_request'],
    ['/sub/b', { after: 'x'.repeat(20_000) }, 'bad_request'],
    ['/sub/b', { last: 1, latest: true }, 'bad_request'],
    ['/sub/b', { since: new Date('never') }, 'bad_request'],
    ['/pull/b', { last: 1 }, 'bad_request'],
  ]
  for (const [endpoint, options, code] of refusals) await listen(client, endpoint, options).gets(`error ${code}`)
  await client.send('/pub/a', 'marker')
  await good.gets('marker')
  assert.deepEqual(good.log, ['ready', 'marker'])
  assert.deepEqual(errors.map((error) => error.endpoint), refusals.map(([endpoint]) => endpoint))
  assert.equal(sockets.length, 1)
})

test("React's strict mode neither kills nor doubles a subscription", async (t) => {
  const { client } = await setUp(t)
  for (const topic of ['while-connecting', 'while-open']) {
    const first = listen(client, `/sub/${topic}`)
    first.stop()
    const second = listen(client, `/sub/${topic}`)
    const third = listen(client, `/sub/${topic}`)
    first.stop()
    await client.send(`/pub/${topic}`, 'once')
    await client.send(`/pub/${topic}`, 'marker')
    await third.gets('marker')
    assert.deepEqual([first.log, second.log, third.log], [[], ['ready', 'once', 'marker'], ['ready', 'once', 'marker']])
  }
})

test('listeners share a subscription, unless they want another', async (t) => {
  const { client, wrote } = await setUp(t)
  const first = listen(client, '/bus/a', { echo: true })
  await first.gets('ready')
  const second = listen(client, '/bus/a', { echo: true })
  client.subscribe('/bus/a', first.callback, { echo: true })
  const refused = listen(client, '/bus/a')
  await client.send('/bus/a', 'both')
  await second.gets('both')
  client.unsubscribe('/bus/a', first.callback)
  await client.send('/bus/a', 'one')
  await second.gets('one')
  assert.deepEqual(first.log, ['ready', 'both'])
  assert.deepEqual(second.log, ['ready', 'both', 'one'])
  assert.deepEqual(refused.log, ['error conflict'])
  client.unsubscribe('/bus/a')
  assert.deepEqual(wrote.filter((frame) => !frame.includes('key=')).map((frame) => frame.split('?')[0]), ['/bus/a', '/multi/stop/bus/a'])
})

test('a callback that throws or rejects affects nothing else', async (t) => {
  const logged = t.mock.method(console, 'error', () => {})
  const { client } = await setUp(t)
  client.subscribe('/sub/a', () => assert.fail('thrown'))
  client.subscribe('/sub/a', () => Promise.reject(new Error('rejected')))
  const last = listen(client, '/sub/a')
  await Promise.all([client.send('/pub/a', 'one'), client.send('/pub/a', 'two')])
  await until(() => logged.mock.callCount() === 4)
  assert.deepEqual(last.log, ['ready', 'one', 'two'])
})

test('a listener that another stops gets no more of the same message', async (t) => {
  const { client } = await setUp(t)
  client.subscribe('/sub/a', () => second.stop())
  const second = listen(client, '/sub/a')
  const third = listen(client, '/sub/a')
  await client.send('/pub/a', 'one')
  await third.gets('one')
  assert.deepEqual(second.log, ['ready'])
})

test('frames and ticks from before a stop do not count for the successor', async (t) => {
  const { broker, proxy, client, read } = await setUp(t, '--ping', '2s')
  const start = await broker.post('/pub/a', 'start')
  const first = listen(client, '/sub/a')
  await first.gets('ready')
  proxy.stall('up')
  first.stop()
  const second = listen(client, '/sub/a', { after: start })
  const id = await broker.post('/pub/a', 'crossing')
  await until(() => read.includes(`/multi/tick?id=${id}\r\n`))
  assert.deepEqual(second.log, [])
  proxy.cut()
  await second.gets('ready')
  assert.deepEqual([first.log, second.log], [['ready'], ['crossing', 'ready']])
})

test('a subscription that the broker ends is reported, and not made again', async (t) => {
  const { proxy, client, sockets, wrote, errors } = await setUp(t)
  const [ended, other] = [listen(client, '/sub/a'), listen(client, '/sub/b')]
  await other.gets('ready')
  sockets[0].onmessage({ data: '/multi/novelty/sub/a?id=1\r\nto be ignored' })
  sockets[0].onmessage({ data: '/multi/error/sub/a?code=forbidden&ended=1\r\nno grant' })
  proxy.cut()
  await other.gets('ready', 2)
  assert.deepEqual(ended.log, ['ready', 'error forbidden'])
  assert.deepEqual(errors.map((error) => error.message), ['/sub/a: no grant'])
  assert.equal(wrote.filter((frame) => frame.startsWith('/sub/a')).length, 1)
})
