import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, listen, numbered, setUp, whileAway } from './support/client.mjs'
import { sign, startGuardedBroker } from './support/tokens.mjs'
import { until } from './support/wait.mjs'

const refusals = (read) => read.filter((frame) => frame.includes('code=too_many')).length

test('a first burst over the rate keeps its order, and none of it is refused', async (t) => {
  const { client, read } = await setUp(t, '--max-rate', '20')
  const listener = listen(client, '/sub/a')
  await Promise.all(numbered(30).map((body) => client.send('/pub/a', body)))
  await listener.gets('m29')
  assert.deepEqual([listener.log, refusals(read)], [['ready', ...numbered(30)], 0])
})

test('subscriptions over the rate are made later, after a reconnect too', async (t) => {
  const { client, proxy, wrote, errors, sockets } = await setUp(t, '--max-rate', '20')
  // Refusals are no measure, since a broker that stalls reads in a bunch what was written at the right pace.
  const timeOfThirty = async () => {
    const [began, before] = [performance.now(), wrote.length]
    await until(() => wrote.length >= before + 30)
    return performance.now() - began
  }
  const times = [timeOfThirty()]
  const listeners = numbered(30).map((topic) => listen(client, `/sub/${topic}`))
  await Promise.all(listeners.map((listener) => listener.gets('ready')))
  assert.equal(sockets.length, 1)
  const bodies = numbered(10)
  await whileAway(client, proxy, () => {
    times.push(timeOfThirty())
    bodies.forEach((body) => client.send('/pub/m29', body))
  })
  await Promise.all([listeners[29].gets('m9'), ...listeners.map((listener) => listener.gets('ready', 2))])
  assert.deepEqual(listeners[29].log.filter((entry) => entry !== 'ready'), bodies)
  assert.deepEqual(errors, [])
  for (const ms of await Promise.all(times)) assert.ok(ms >= 900, `thirty requests in ${ms} ms`)
})

test('sends, acks and stops that are refused all the same are repeated, and a stopped subscription is not', async (t) => {
  const { broker, client, read, wrote, errors, sockets } = await setUp(t, '--max-rate', '4')
  // A client that is not told the rate writes its requests in a bunch. The refusal's sentence is of no help either.
  const receive = sockets[0].onmessage
  sockets[0].onmessage = ({ data }) => receive({ data: data.replace('&max_rate=4', '').replace(/(retry=1\r\n).*/, '$1not now') })
  const listener = listen(client, '/sub/a')
  const sends = []
  const work = () => {
    sends.push(...numbered(5).map((body) => client.send('/pub/a', body)))
    listen(client, '/sub/brief').stop()
  }
  await broker.post('/push/q', 'job')
  client.subscribe('/pull/q?ack=1', work)
  await listener.gets('m4')
  await Promise.all(sends)
  for (const path of ['/multi/ack/pull/q', '/multi/stop/sub/brief']) await until(() => read.some((frame) => frame.startsWith(`/multi/ok${path}`)))
  assert.ok(refusals(read) > 0)
  assert.deepEqual(listener.log, ['ready', ...numbered(5)])
  assert.deepEqual([errors, sockets.length, wrote.filter((frame) => frame.startsWith('/sub/brief')).length], [[], 1, 1])
})

test('a subscription over the limit of subscriptions is refused for good', async (t) => {
  const { client } = await setUp(t, '--max-rate', '20', '--max-subscriptions', '1')
  listen(client, '/sub/a')
  await listen(client, '/sub/b').gets('error too_many')
})

test('sends that a stalled network bunches up are not refused, and so keep their order', async (t) => {
  const { client, proxy, read } = await setUp(t, '--max-rate', '100')
  const listener = listen(client, '/sub/a')
  await listener.gets('ready')
  const sends = numbered(400).map((body) => client.send('/pub/a', body))
  for (const stall of [1500, 700]) {
    proxy.stall()
    await sleep(stall)
    proxy.resume()
    await listener.gets('m120')
  }
  await Promise.all([...sends, listener.gets('m399')])
  assert.deepEqual([refusals(read), listener.log], [0, ['ready', ...numbered(400)]])
})

test("a token's own rate replaces the broker's, whether it is a limit or none", async (t) => {
  const broker = await startGuardedBroker(t, '--max-rate', '1000')
  let rate = 20
  const { client, read, wrote } = connect(t, broker.url, { token: () => sign({ allow: ['/'], max_rate: rate }) })
  await Promise.all(numbered(30).map((body) => client.send('/pub/a', body)))
  assert.equal(refusals(read), 0)

  rate = 0
  await client.refresh()
  await sleep(200) // longer than the pause after one request at the old rate
  wrote.length = 0
  const sends = numbered(2000).map((body) => client.send('/pub/a', body))
  assert.equal(wrote.length, 2000)
  await Promise.all(sends)
})
