import assert from 'node:assert/strict'
import { join } from 'node:path'
import { test } from 'node:test'
import WebSocket from 'ws'
import { scratchDirectory, startBroker } from './support/broker.mjs'
import { connect, numbered, setUp, whileAway } from './support/client.mjs'
import { startProxy } from './support/proxy.mjs'
import { mint, startGuardedBroker } from './support/tokens.mjs'
import { patientClose, retime, until } from './support/wait.mjs'

const KEY = 'a-key-of-16-bytes'
const LONG_LINGER = ['--linger', '2m'] // no hold runs out on a slow machine

/** Works on q. Each callback runs until the test ends it through `runs`. */
function startWorker(client, options) {
  const runs = []
  const worker = client.work('q', (body, job) => new Promise((resolve, reject) => runs.push({ body, ...job, resolve, reject })), options)
  return { ...worker, runs, run: (index) => until(() => runs[index]) }
}

async function partsOf(call) {
  const parts = []
  for await (const part of call) parts.push(part)
  return parts
}

const count = (frames, prefix) => frames.filter((frame) => frame.startsWith(prefix)).length
const roundTrip = (client) => client.send('/pub/marker', '')
const quiet = (t) => t.mock.method(console, 'error', () => {})

test('a call gets its parts as they are written, and then the result', async (t) => {
  const { client, wrote, errors } = await setUp(t)
  const worker = startWorker(client)
  const call = client.call('q', 'prompt')
  const parts = partsOf(call)
  const run = await worker.run(0)
  run.write('one ')
  await until(() => call.text === 'one ')
  run.write('')
  run.write('two')
  run.resolve('result')
  assert.deepEqual([run.body, run.try, await parts, await call.result], ['prompt', 1, ['one ', '', 'two'], 'result'])
  assert.deepEqual([call.text, call.partial, await partsOf(call)], ['one two', false, ['one ', '', 'two']])
  await worker.drain()
  assert.deepEqual([run.signal.aborted, count(wrote, '/reply'), count(wrote, '/multi/stop/reply'), errors], [false, 0, 0, []])
})

test('bodies, parts and results keep their type, in a queue whose name needs escapes', async (t) => {
  const { client } = await setUp(t)
  client.work('a b/100%?', (body, job) => {
    const buffer = new Uint8Array(1)
    for (const byte of body) job.write(buffer.fill(byte))
    job.write('é')
    return body.reverse().buffer
  })
  const call = client.call('a b/100%?', new Uint8Array([255, 13]))
  assert.deepEqual(await partsOf(call), [new Uint8Array([255]), new Uint8Array([13]), 'é'])
  assert.deepEqual([await call.result, call.text], [new Uint8Array([13, 255]), 'é'])
})

test('a job that is no call has its parts and its result dropped', async (t) => {
  const { client, wrote, errors } = await setUp(t)
  const worker = startWorker(client)
  await client.send('/push/q', 'job')
  const run = await worker.run(0)
  run.write('part')
  run.resolve({ any: 'value' })
  await worker.drain()
  assert.deepEqual([count(wrote, '/multi/part'), count(wrote, '/multi/ack'), errors], [0, 1, []])
})

test('a higher try starts the text again', async (t) => {
  quiet(t)
  const { client } = await setUp(t)
  const worker = startWorker(client)
  const call = client.call('q')
  const first = await worker.run(0)
  first.write('wrong')
  await until(() => call.text === 'wrong')
  first.reject({ delay: 0 })
  const second = await worker.run(1)
  first.write('too late')
  second.write('right')
  second.resolve()
  assert.deepEqual([await call.result, call.text, call.try, call.partial, await partsOf(call)], ['', 'right', 2, false, ['right']])
})

test('a call fails with its reason, and the loop just ends', async (t) => {
  quiet(t)
  const { client, errors } = await setUp(t, '--max-message', '1KiB')
  const outcomes = {
    final: () => Promise.reject(Object.assign(new Error('no such model'), { final: true })),
    thrown: () => Promise.reject(new Error('out of tries')),
    object: () => ({}),
    large: () => 'x'.repeat(1025),
  }
  client.work('q', (body) => outcomes[body]())
  const call = client.call('q', 'final')
  assert.deepEqual(await partsOf(call), [])
  await assert.rejects(call.result, { code: 'failed', message: 'no such model' })
  await assert.rejects(client.call('q', 'thrown', { tries: 1 }).result, { code: 'failed', message: 'out of tries' })
  await assert.rejects(client.call('q', 'object', { tries: 1 }).result, { code: 'failed', message: /JSON.stringify/ })
  await assert.rejects(client.call('q', 'large', { tries: 1 }).result, { code: 'failed', message: /1025 bytes/ })
  await assert.rejects(client.call('nobody', '', { wait: 1 }).result, { code: 'failed', message: 'no worker' })
  assert.deepEqual(errors.map(({ code }) => code), ['too_large'])
})

test('a part that is too large is left out, and the caller is told', async (t) => {
  const { client, errors } = await setUp(t, '--max-message', '1KiB')
  client.work('q', (_, job) => ['a', 'x'.repeat(1025), 'b'].forEach(job.write))
  const call = client.call('q')
  await call.result
  assert.deepEqual([call.text, call.partial, errors.map(({ code }) => code)], ['ab', true, ['too_large']])
})

test('what cannot be called rejects the result, which nobody has to look at', async (t) => {
  const { client } = await setUp(t)
  const calls = [client.call('', ''), client.call('q', {}), client.call('q', '', { key: 'short' }), client.resume('q', null), client.resume('q', KEY)]
  const open = client.call('q')
  await Promise.all(calls.map(partsOf))
  await client.close()
  calls.push(open, client.call('q'))
  open.cancel()
  await new Promise(setImmediate) // by now an unhandled rejection has failed the test
  const codes = await Promise.all(calls.map((call) => call.result.catch(({ code }) => code)))
  assert.deepEqual(codes, [...Array(4).fill('bad_request'), 'not_found', 'closed', 'closed'])
})

test('a call that the broker has no room to follow is refused', async (t) => {
  const { client } = await setUp(t, '--max-subscriptions', '1')
  client.call('q')
  await assert.rejects(client.call('q').result, { code: 'too_many' })
})

test('a cancel aborts the signal, and the callback keeps its place until it returns', async (t) => {
  const logged = quiet(t)
  const { client, read, errors } = await setUp(t)
  const worker = startWorker(client)
  const call = client.call('q', 'first')
  const run = await worker.run(0)
  const next = client.call('q', 'second')
  await call.cancel()
  await assert.rejects(call.result, { code: 'cancelled' })
  await until(() => run.signal.aborted && count(read, '/pull/') === 2)
  assert.equal(worker.runs.length, 1)
  run.write('too late')
  run.reject(run.signal.reason)
  ;(await worker.run(1)).resolve('done')
  assert.deepEqual([await next.result, errors, logged.mock.callCount()], ['done', [], 0])
})

test('a call that is cancelled while its worker is away is aborted on the return', async (t) => {
  const { broker, proxy, client } = await setUp(t, ...LONG_LINGER)
  const worker = startWorker(client)
  const call = connect(t, broker.url).client.call('q')
  const run = await worker.run(0)
  await whileAway(client, proxy, call.cancel)
  await until(() => run.signal.aborted)
})

test('a cancel waits out a reconnect, behind its call', async (t) => {
  const { client } = await setUp(t)
  const call = client.call('q')
  call.cancel()
  await assert.rejects(call.result, { code: 'cancelled' })
})

test('resume follows a call from its start, while it runs and after its end', async (t) => {
  const { broker, client } = await setUp(t)
  const worker = startWorker(client)
  const page = connect(t, broker.url).client
  const call = page.call('q')
  const run = await worker.run(0)
  run.write('a')
  await until(() => call.text)
  await page.close()

  const reloaded = connect(t, broker.url).client
  const resumed = reloaded.resume('q', call.key)
  await until(() => resumed.text === 'a')
  const twin = reloaded.resume('q', call.key)
  run.write('b')
  resumed.leave()
  run.resolve('result')
  assert.deepEqual([await partsOf(twin), await twin.result], [['a', 'b'], 'result'])
  for (const late of [() => reloaded.resume('q', call.key), () => reloaded.call('q', '', { key: call.key })]) {
    const again = late()
    assert.deepEqual([await partsOf(again), await again.result, worker.runs.length], [['a', 'b'], 'result', 1])
  }
})

for (const when of ['before it is sent', 'while it runs']) {
  test(`leaving a call ${when} only stops listening`, async (t) => {
    const { client, read, errors } = await setUp(t)
    const worker = startWorker(client)
    const call = client.call('q')
    const parts = partsOf(call)
    if (when === 'while it runs') await worker.run(0)
    call.leave()
    await assert.rejects(call.result, { code: 'closed' })
    await until(() => count(read, '/multi/ok/multi/stop/reply'))
    const run = await worker.run(0)
    run.write('a')
    run.resolve('result')
    await worker.drain()
    await roundTrip(client)
    assert.deepEqual([await parts, count(read, '/reply'), run.signal.aborted, errors], [[], 0, false, []])
    assert.equal(await client.resume('q', call.key).result, 'result')
  })
}

test('a call can be left and made again at once, as React does', async (t) => {
  const { client, errors } = await setUp(t)
  const worker = startWorker(client)
  const make = () => client.call('q', '', { key: KEY })
  make().leave()
  const second = make()
  const run = await worker.run(0)
  run.write('a')
  await until(() => second.text)
  run.write('b')
  second.leave()
  const third = make()
  await until(() => third.text === 'ab')
  run.resolve()
  assert.deepEqual([await partsOf(third), worker.runs.length, errors], [['a', 'b'], 1, []])
})

test('drain takes no more, and waits until the running jobs are answered, across a reconnect', async (t) => {
  const { broker, proxy, client, errors } = await setUp(t, ...LONG_LINGER)
  const caller = connect(t, broker.url).client
  const worker = startWorker(client, { concurrency: 2 })
  const calls = numbered(3).map((body) => caller.call('q', body, { wait: 0 }))
  await worker.run(1)
  let drained = false
  const draining = worker.drain().then(() => (drained = true))
  worker.runs[0].resolve('first')
  await calls[0].result
  await whileAway(client, proxy, async () => {
    worker.runs[1].resolve('second')
    await roundTrip(caller)
    assert.equal(drained, false)
  })
  await draining
  await client.close()
  caller.work('q', () => 'third')
  assert.deepEqual([await Promise.all(calls.map((call) => call.result)), worker.runs.length, errors], [['first', 'second', 'third'], 2, []])
})

test('close aborts the running jobs, and gives them up at once', async (t) => {
  const { broker, client } = await setUp(t, ...LONG_LINGER)
  const worker = startWorker(client)
  const other = connect(t, broker.url).client
  const call = other.call('q')
  const run = await worker.run(0)
  await client.close()
  await until(() => run.signal.aborted)
  other.work('q', (_, job) => `try ${job.try}`)
  assert.equal(await call.result, 'try 2')
})

test('a second worker of one queue is a conflict', async (t) => {
  const { client } = await setUp(t)
  startWorker(client)
  const { code } = await new Promise((onError) => startWorker(client, { onError }))
  assert.equal(code, 'conflict')
})

test('a job whose hold has run out is aborted, and its next try waits for that callback', async (t) => {
  const { broker, proxy, client, read } = await setUp(t, '--linger', '100ms')
  const admin = connect(t, broker.url).client
  const worker = startWorker(client, { concurrency: 2 })
  const call = admin.call('q', '', { wait: 0 })
  const first = await worker.run(0)
  await whileAway(client, proxy, () => new Promise((resolve) => {
    const stop = admin.subscribe('/pull/q', () => {
      resolve(stop())
      throw { giveBack: true }
    })
  }))
  await until(() => first.signal.aborted && count(read, '/pull/') === 2)
  assert.equal(worker.runs.length, 1)
  first.resolve('cut short')
  ;(await worker.run(1)).resolve('whole')
  assert.equal(await call.result, 'whole')
})

for (const direction of ['up', 'down']) {
  test(`parts and the result arrive once when the worker's connection loses what goes ${direction}`, async (t) => {
    const { broker, proxy, client, errors } = await setUp(t, ...LONG_LINGER)
    const worker = startWorker(client)
    const call = connect(t, broker.url).client.call('q')
    const run = await worker.run(0)
    proxy.blackHole(direction)
    run.write('a')
    if (direction === 'down') await until(() => call.text)
    await whileAway(client, proxy, () => run.write('b'))
    await until(() => call.text === 'ab')
    proxy.blackHole(direction)
    run.write('c')
    run.resolve('result')
    await (direction === 'down' ? call.result : new Promise(setImmediate))
    proxy.cut()
    await worker.drain()
    assert.deepEqual([await partsOf(call), await call.result, call.partial], [['a', 'b', 'c'], 'result', false])
    assert.deepEqual([worker.runs.length, run.signal.aborted, errors], [1, false, []])
  })
}

for (const mark of ['/multi/sent/call', 'part 0', 'part 2', 'end=done']) {
  test(`parts arrive once when the caller's connection is cut at ${mark}`, async (t) => {
    const broker = await startBroker(t)
    const proxy = await startProxy(t, broker.url)
    proxy.onConnection = (connection) => proxy.connections.length === 1 && connection.cutAt(mark)
    let runs = 0
    connect(t, broker.url).client.work('q', (_, job) => {
      numbered(4, 'part ').forEach(job.write)
      return `run ${++runs}`
    })
    const { client, sockets, errors } = connect(t, proxy.url)
    const call = client.call('q')
    assert.deepEqual([await partsOf(call), await call.result, call.partial], [numbered(4, 'part '), 'run 1', false])
    assert.deepEqual([sockets.length > 1, errors], [true, []])
  })
}

test('parts keep their order under a rate limit', async (t) => {
  const { client, errors } = await setUp(t, '--max-rate', '20')
  client.work('q', (_, job) => numbered(30).forEach(job.write))
  const call = client.call('q')
  assert.deepEqual([await partsOf(call), call.partial, errors], [numbered(30), false, []])
})

test('close sends a result that waits behind its parts', async (t) => {
  const { broker, client } = await setUp(t, '--max-rate', '20')
  const call = connect(t, broker.url).client.call('q')
  retime(t, patientClose)
  client.work('q', (_, job) => {
    numbered(15).forEach(job.write)
    client.close()
    return 'result'
  })
  assert.equal(await call.result, 'result')
})

test('the parts that wait are bounded, at the worker and at the caller', async (t) => {
  const { client } = await setUp(t, '--retain-bytes', '128MiB')
  const worker = startWorker(client, { timeout: 600_000 })
  const call = client.call('q')
  const run = await worker.run(0)
  const part = 'x'.repeat(1 << 20)
  for (let i = 0; i < 32; i++) run.write(part)
  assert.throws(() => run.write(part), { code: 'too_many' })
  await until(() => call.text.length === 32 << 20)
  await roundTrip(client)
  run.write('last')
  run.resolve()
  await call.result
  assert.equal(call.partial, false)
  assert.deepEqual([(await partsOf(call)).length, call.partial], [32, true])
})

test('a result that gets the socket closed with 1009 fails its try, and is not repeated', async (t) => {
  const broker = await startBroker(t, '--max-message', '1KiB', ...LONG_LINGER)
  class Misled extends WebSocket {
    emit(event, data, ...rest) {
      return super.emit(event, event === 'message' ? Buffer.from(`${data}`.replace('max_body=1024', 'max_body=1000000')) : data, ...rest)
    }
  }
  const { client } = connect(t, broker.url, { WebSocket: Misled })
  const worker = startWorker(client)
  const call = connect(t, broker.url).client.call('q', '', { tries: 1 })
  const run = await worker.run(0)
  run.resolve('x'.repeat(100_000))
  await assert.rejects(call.result, { code: 'failed', message: /100000 bytes long; the socket was closed/ })
})

test('a 1009 fails only the largest body, be it a result or a send', async (t) => {
  const { proxy, client, sockets } = await setUp(t, ...LONG_LINGER)
  const worker = startWorker(client)
  const call = client.call('q', '', { tries: 1 })
  const run = await worker.run(0)
  proxy.blackHole()
  run.write('x'.repeat(100_000))
  const small = client.send('/pub/a', 'small')
  sockets[0].onclose({ code: 1009 })
  run.resolve('result')
  await small
  assert.deepEqual([await call.result, call.partial], ['result', true])
})

test('a restart of the broker in the middle of many calls runs no function twice', async (t) => {
  // A broker keeps jobs on disk unless its first listener has port 0.
  const home = scratchDirectory()
  const flags = ['-l', `http+unix://${encodeURIComponent(join(home, 's'))}`, '--home', home, ...LONG_LINGER]
  const { broker, proxy, client, read, errors } = await setUp(t, ...flags)
  assert.match(broker.output, /hermod-data/)
  const caller = connect(t, proxy.url)
  const worker = startWorker(client, { concurrency: 30 })
  const bodies = numbered(40)
  const calls = bodies.map((body) => caller.client.call('q', body, { wait: 0 }))
  await worker.run(29)
  for (const run of worker.runs) run.write('before ')
  await until(() => calls.filter((call) => call.text).length === 30)
  await until(() => count(caller.read, '/multi/sent/call') === 40 && count(read, '/multi/ok/multi/part') === 30)

  await broker.stop()
  await until(() => client.state === 'connecting')
  const finish = (run) => (run.write('after'), run.resolve(`result of ${run.body}`))
  worker.runs.slice(0, 15).forEach(finish)
  proxy.target = (await startBroker(t, ...flags)).url
  for (let i = 15; i < 40; i++) finish(await worker.run(i))

  assert.deepEqual(await Promise.all(calls.map((call) => call.result)), bodies.map((body) => `result of ${body}`))
  assert.deepEqual(worker.runs.map((run) => run.body).sort(), [...bodies].sort())
  assert.deepEqual(calls.map((call) => call.text).sort(), [...Array(10).fill('after'), ...Array(30).fill('before after')])
  assert.deepEqual([calls.filter((call) => call.partial), errors, caller.errors], [[], [], []])

  const late = caller.client.resume('q', calls[bodies.indexOf(worker.runs[0].body)].key)
  await late.result
  assert.deepEqual([late.text, late.partial], ['after', true])
})

test('a token for just the endpoints serves a call, its cancel, and the user whom it is for', async (t) => {
  const broker = await startGuardedBroker(t)
  const asked = new Set()
  const userOf = (name, allowed) => connect(t, broker.url, {
    token({ endpoints }) {
      for (const path of endpoints) asked.add(`${name} ${path}`)
      return mint('--sub', name, ...['/sub/none', ...endpoints.filter((path) => path === allowed)].flatMap((path) => ['--allow', path]))
    },
  }).client
  const [server, page] = [userOf('server', '/call/q'), userOf('page', '/reply/q')]
  await until(() => server.state === 'open' && page.state === 'open')
  const call = server.call('q', '', { for: 'page', wait: 0 })
  await call.cancel()
  await assert.rejects(page.resume('q', call.key).result, { code: 'cancelled' })
  await assert.rejects(page.call('q').result, { code: 'forbidden' })
  assert.deepEqual([...asked].sort(), ['page /call/q', 'page /reply/q', 'server /call/q'])
})

test('a worker that yields fails its job, since none of its code has run', async (t) => {
  quiet(t)
  const { client } = await setUp(t)
  client.work('q', async function* (body) { yield body })
  await client.send('/push/q', 'work', { tries: 1 })
  assert.match(await new Promise((resolve) => client.work('q/dead', (_, { reason }) => resolve(reason))), /cannot yield/)
})
