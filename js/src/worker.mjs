/** @import { WorkCallback } from '../client.mjs' */
/** @import { Envelope } from './envelope.mjs' */
/** @import { Job } from './job.mjs' */
import { toBody } from './body.mjs'
import { toMessage } from './envelope.mjs'
import { invoke } from './handlers.mjs'
import { remember } from './ids.mjs'
import { createJob } from './job.mjs'

/**
 * `started` has the jobs that run or have no confirmed answer.
 * @typedef {{ timeout: number, hold: boolean, waiting: Set<Job>, started: Set<Promise<unknown>>, runNext: () => void }} Worker
 */

/**
 * Runs the jobs that need an ack. One that runs outlives its socket, so that a later try does not start a second copy.
 * @param {import('./connection.mjs').Connection} connection
 */
export function createJobs(connection) {
  const byName = /** @type {Map<string, Job>} */ (new Map()) // those that wait, run, or have no confirmed answer
  // Jobs that are done, but whose ack the broker has not confirmed. They may come again, and must not run again.
  const done = /** @type {Set<string>} */ (new Set())

  /** Takes a job, or the notice that it is cancelled. @param {Envelope} envelope @param {Worker} [worker] None if its subscription has stopped. */
  return function receiveJob(envelope, worker) {
    const name = `${envelope.path}?id=${envelope.id}`
    const known = byName.get(name)
    if (envelope.kind) return known?.end()
    if (known && (known.verdict ?? 'ack') === 'ack') {
      known.attach(envelope) // its answer will be for this try
      return known.onWritable()
    }
    known?.end()
    const job = createJob(connection, name, envelope, worker, (confirmed) => {
      byName.delete(name)
      if (confirmed) done.delete(name)
      else if (job.verdict === 'ack' && !(worker?.hold && envelope.call)) remember(done, name) // a bare ack would void a call's parts
    })
    byName.set(name, job)
    if (done.has(name)) return job.conclude('ack')
    if (!worker) return job.conclude('return')
    worker.waiting.add(job)
    worker.runNext()
  }
}

/**
 * Has a subscription run its queue's jobs, at most `prefetch` at once.
 * @param {import('./subscription.mjs').Subscription} sub @param {number} prefetch @param {number} timeout
 * @param {WorkCallback} [work] Runs them with a hold, in place of the listeners.
 */
export function addWorker(sub, prefetch, timeout, work) {
  const waiting = /** @type {Set<Job>} */ (new Set())
  const started = /** @type {Worker['started']} */ (new Set())
  const running = /** @type {Set<string>} */ (new Set()) // the names of the jobs whose callbacks run

  function runNext() {
    for (const job of waiting) {
      if (running.size >= prefetch) return
      if (running.has(job.name)) continue // the callback of a try that was lost has yet to return
      const /** @type {Promise<unknown>} */ finished = run(job).then(() => started.delete(finished))
      started.add(finished)
    }
  }

  /** @param {Job} job */
  async function run(job) {
    waiting.delete(job)
    running.add(job.name)
    const outcomes = await Promise.all(work ? [invoke(runWork, work, job)] : sub.run(job.envelope))
    running.delete(job.name)
    const failure = outcomes.find((thrown) => thrown && thrown.giveBack !== true)
    job.conclude(failure ? 'nack' : outcomes.some(Boolean) ? 'return' : 'ack', failure)
    runNext()
    await job.whenEnded
  }

  sub.worker = { timeout, hold: !!work, waiting, started, runNext }
  sub.onEnd = () => {
    // Each returned job goes to the front of its queue, so they keep their order only if the last goes first.
    for (const job of [...waiting].reverse()) job.conclude('return')
    waiting.clear()
  }
}

/** @param {WorkCallback} work @param {Job} job */
async function runWork(work, job) {
  const { envelope, signal, write } = job
  try {
    const result = await work(envelope.body, /** @type {import('../client.mjs').Job} */ ({ ...toMessage(envelope), signal, write }))
    // Only a generator has `throw`. None of its code has run, so the job must not count as done.
    if (/** @type {any} */ (result)?.throw) throw new TypeError('a worker cannot yield')
    if (envelope.call) job.result = toBody(result ?? '')
  } catch (error) {
    if (!signal.aborted) throw error // giving up after an abort is no failure to log
  }
}
