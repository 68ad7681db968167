import assert from 'node:assert/strict'
import { test } from 'node:test'
import { scratchDirectory, startBroker } from './support/broker.mjs'
import { connect, listen, numbered, setUp, whileAway } from './support/client.mjs'
import { patientClose, retime, until } from './support/wait.mjs'

const verbs = (wrote) => wrote.flatMap((frame) => /^\/multi\/(ack|nack|return|touch)\//.exec(frame)?.[1] ?? [])

test('a job is acked when its callback resolves, and retried when it throws', async (t) => {
  t.mock.method(console, 'error', () => {})
  const { client, wrote, errors } = await setUp(t)
  const tries = []
  const work = async (_, message) => {
    tries.push([message.id, message.try])
    if (message.try === 1) throw new Error('not yet')
  }
  client.subscribe('/pull/a queue', work)
  const { id } = await client.send('/push/a queue', 'job')
  await until(() => verbs(wrote).length === 2)
  await client.send('/pub/marker', '')
  assert.deepEqual(tries, [[id, 1], [id, 2]])
  assert.deepEqual([verbs(wrote), errors], [['nack', 'ack'], []])
})

test('a send sets the terms of a job, and what its worker throws is the reason of its death', async (t) => {
  t.mock.method(console, 'error', () => {})
  const { client, wrote, errors } = await setUp(t)
  const thrown = {
    final: Object.assign(new Error('no such file'), { final: true }),
    paused: Object.assign(new Error('busy'), { delay: 0.5 }),
    text: 'just words',
    nothing: undefined,
  }
  client.subscribe('/pull/q', (body) => Promise.reject(thrown[body]))
  const reasons = {}
  client.subscribe('/pull/q/dead', (body, { reason }) => (reasons[body] = reason))
  await client.send('/push/q', 'final')
  await client.send('/push/q', 'paused', { tries: 2 })
  await client.send('/push/q', 'text', { tries: 1, delay: 1 })
  await client.send('/push/q', 'nothing', { tries: 1 })
  await until(() => Object.keys(reasons).length === 4)
  assert.deepEqual(reasons, { final: 'no such file', paused: 'busy', text: 'just words', nothing: undefined })
  assert.equal(wrote.filter((frame) => /^\/multi\/nack.*delay=1\b/.test(frame)).length, 2)
  assert.ok(wrote.some((frame) => /^\/push\/q.*delay=1\b/.test(frame)))
  assert.deepEqual(errors, [])
})

test('a job that outlasts its time-out is touched, and can be acked after a stop', async (t) => {
  const { client, wrote, errors, sockets } = await setUp(t)
  const send = sockets[0].send.bind(sockets[0]) // the broker's lease is long, so that a touch may be late
  sockets[0].send = (frame) => send(frame.replace('timeout=4500', 'timeout=600000'))
  const work = async () => {
    stop()
    await until(() => verbs(wrote).length >= 4)
  }
  const stop = client.subscribe('/pull/q', work, { timeout: 4500 })
  await client.send('/push/q', 'slow')
  await until(() => verbs(wrote).includes('ack'))
  await client.send('/pub/marker', '')
  assert.deepEqual([verbs(wrote), errors], [['touch', 'touch', 'touch', 'touch', 'ack'], []])
})

test('prefetch jobs run at once', async (t) => {
  const { client } = await setUp(t)
  await Promise.all(numbered(4).map((job) => client.send('/push/q', job)))
  const running = []
  client.subscribe('/pull/q', () => new Promise((finish) => running.push(finish)), { prefetch: 3 })
  await until(() => running.length >= 3)
  await client.send('/pub/marker', '')
  assert.equal(running.length, 3)
  running[0]()
  await until(() => running.length === 4)
})

for (const prefetch of [null, '']) {
  test(`a prefetch of ${JSON.stringify(prefetch)} is the default`, async (t) => {
    const { client } = await setUp(t)
    await client.send('/push/q', 'job')
    await listen(client, '/pull/q', { prefetch }).gets('job')
  })
}

/** Pulls from q. Each job runs until the test finishes it. */
function startWorker(client, options) {
  const worker = { started: [], finish: [], ready: 0 }
  const run = (body) => {
    worker.started.push(body)
    return new Promise((resolve) => worker.finish.push(resolve))
  }
  worker.stop = client.subscribe('/pull/q', run, { onReady: () => worker.ready++, ...options })
  return worker
}

const deliveries = (read) => read.filter((frame) => frame.startsWith('/pull/')).length
const confirmed = (read, verb) => read.filter((frame) => frame.startsWith(`/multi/ok/multi/${verb}/`)).length

/** Resolves to what waits in q. */
async function drain(t, broker) {
  await broker.post('/push/q', 'marker')
  const { client } = connect(t, broker.url)
  const puller = listen(client, '/pull/q')
  await puller.gets('marker')
  await client.close()
  return puller.log.slice(1, -1)
}

test('a job that runs through five restarts of the broker runs once', async (t) => {
  const data = ['--data', scratchDirectory()]
  const { proxy, client, read, errors, ...first } = await setUp(t, ...data)
  let { broker } = first
  const worker = startWorker(client)
  await client.send('/push/q', 'slow')
  for (let restarts = 0; restarts < 5; restarts++) {
    await until(() => deliveries(read) > restarts)
    await broker.stop()
    broker = await startBroker(t, ...data)
    proxy.target = broker.url
  }
  await until(() => deliveries(read) === 6)
  worker.finish[0]()
  await client.close()
  assert.deepEqual([worker.started, confirmed(read, 'ack'), errors, await drain(t, broker)], [['slow'], 1, [], []])
})

test('a job that finishes during an outage is acked when it comes again', async (t) => {
  const { proxy, client, read } = await setUp(t)
  const worker = startWorker(client)
  await client.send('/push/q', 'job')
  await until(() => worker.started.length)
  await whileAway(client, proxy, () => worker.finish[0]())
  await until(() => confirmed(read, 'ack'))
  assert.deepEqual(worker.started, ['job'])
})

/** Leaves a worker with a running job that has gone to another, and with the job 'next' on hand. */
async function overtaken(t) {
  const parts = await setUp(t)
  const { broker, proxy, client, read } = parts
  const worker = startWorker(client)
  await client.send('/push/q', 'slow')
  await until(() => worker.started.length)
  await whileAway(client, proxy, async () => {
    const other = connect(t, broker.url).client
    await listen(other, '/pull/q').gets('slow')
    await other.close()
  })
  await client.send('/push/q', 'next')
  await until(() => deliveries(read) === 2)
  return { ...parts, worker }
}

test('prefetch counts a callback whose job has gone to another', async (t) => {
  const { worker } = await overtaken(t)
  assert.deepEqual(worker.started, ['slow'])
  worker.finish[0]()
  await until(() => worker.started[1] === 'next')
})

test('a job that waits for that callback is returned at the close', async (t) => {
  const { broker, client, wrote } = await overtaken(t)
  await client.close()
  assert.deepEqual([verbs(wrote), await drain(t, broker)], [['return'], ['next']])
})

for (const flags of [[], ['--max-rate', '10']]) {
  test(`close answers the jobs that have just finished, with [${flags}]`, async (t) => {
    const { broker, client, errors } = await setUp(t, ...flags)
    await Promise.all(numbered(12).map((job) => client.send('/push/q', job)))
    let finish
    const finished = new Promise((resolve) => (finish = resolve))
    let running = 0
    const run = async () => {
      running++
      await finished
    }
    const stop = client.subscribe('/pull/q', run, { prefetch: 12 })
    await until(() => running === 12)
    stop()
    finish()
    await finished
    retime(t, patientClose)
    await client.close()
    assert.deepEqual([errors, await drain(t, broker)], [[], []])
  })
}

test('a callback that closes the client has its job acked, and takes no other', async (t) => {
  const { broker, client, read } = await setUp(t)
  await Promise.all(numbered(2).map((job) => client.send('/push/q', job)))
  await new Promise((resolve) => client.subscribe('/pull/q', () => resolve(client.close())))
  assert.deepEqual([deliveries(read), await drain(t, broker)], [1, ['m1']])
})

test('close waits neither for a running job nor for a silent broker', async (t) => {
  const { broker, proxy, client } = await setUp(t)
  const worker = startWorker(client)
  await client.send('/push/q', 'unfinished')
  await until(() => worker.started.length)
  proxy.blackHole()
  await client.close()
  proxy.cut()
  await listen(connect(t, broker.url).client, '/pull/q').gets('unfinished')
})

test('a callback can give its job back, which is no failure', async (t) => {
  const logged = t.mock.method(console, 'error', () => {})
  const { client, wrote } = await setUp(t)
  await client.send('/push/q', 'job')
  client.subscribe('/pull/q', (_, job) => job.try < 7 && Promise.reject({ giveBack: true }))
  await until(() => verbs(wrote).includes('ack'))
  assert.deepEqual([verbs(wrote), logged.mock.callCount()], [[...Array(6).fill('return'), 'ack'], 0])
})

/** Stops a puller while a job is on its way to it. */
async function crossStop(t, options) {
  const parts = await setUp(t)
  const puller = listen(parts.client, '/pull/q', options)
  await puller.gets('ready')
  parts.proxy.stall()
  puller.stop()
  await parts.broker.post('/push/q', 'crossing')
  return parts
}

test('an acked job that crosses a stop is given back', async (t) => {
  const { proxy, wrote } = await crossStop(t)
  proxy.resume()
  await until(() => verbs(wrote).length)
  assert.deepEqual(verbs(wrote), ['return'])
})

test('a plain job that crosses a stop goes to the successor', async (t) => {
  const { proxy, client } = await crossStop(t, { ack: false })
  const successor = listen(client, '/pull/q?ack=0')
  proxy.resume()
  await successor.gets('ready')
  assert.deepEqual(successor.log, ['crossing', 'ready'])
})

test('with no successor it is reported as lost', async (t) => {
  const { proxy, client } = await crossStop(t, { ack: false })
  proxy.resume()
  const { endpoint, reason } = await new Promise((resolve) => client.on('lost', resolve))
  assert.deepEqual([endpoint, reason], ['/pull/q', 'stopped'])
})

test('a job that waits can be cancelled, once', async (t) => {
  const { client } = await setUp(t)
  const { id } = await client.send('/push/a queue', 'cancelled')
  await client.send('/push/a queue', 'kept')
  await client.cancelJob('a queue', id)
  await assert.rejects(client.cancelJob('a queue', id), { code: 'not_found' })
  assert.equal(await new Promise((resolve) => client.work('a queue', resolve)), 'kept')
})
