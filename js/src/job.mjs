/** @import { Body } from './body.mjs' */
/** @import { Envelope } from './envelope.mjs' */
/** @import { Failure } from './handlers.mjs' */
import { byteLength, MAX_BYTES, PART_OVERHEAD, toBody } from './body.mjs'
import { toQuery } from './envelope.mjs'
import { errorOf, ignore, newError } from './errors.mjs'

const MAX_DELAY_MS = 30 * 86_400_000
const MAX_REASON = 256
const RETRY_MS = 1000

/** @typedef {ReturnType<typeof createJob>} Job */
/** @typedef {'ack' | 'nack' | 'return'} Verdict */
/** @typedef {{ verb: Verdict | 'part' | 'touch', query?: string, body?: Body, size?: number }} Request */

/**
 * Writes one job's touches, parts and answer. With a hold, it repeats on each new socket what the broker has not confirmed.
 * @param {import('./connection.mjs').Connection} connection
 * @param {string} name The same for every try. @param {Envelope} first
 * @param {import('./worker.mjs').Worker | undefined} worker None if its subscription has stopped.
 * @param {(confirmed?: boolean) => void} onEnd
 */
export function createJob(connection, name, first, worker, onEnd) {
  const hold = worker?.hold
  const controller = hold ? new AbortController() : undefined
  const unconfirmed = /** @type {Set<Request>} */ (new Set())
  let unwritten = new Set(unconfirmed) // those of them that are yet to be written to this socket
  let /** @type {import('./socket.mjs').Socket | undefined} the one that has its latest try */ socket
  let parts = 0
  let bytes = 0
  let over = false
  let stopTimer = ignore
  let settle = ignore

  /** @param {Request} request */
  function send(request = { verb: 'touch' }) {
    const { envelope } = job
    const { verb, query = '' } = request
    const allowClose = job.verdict && socket?.delayClose() // the broker may refuse the request for its rate, and then it must be repeated
    socket?.request(`/multi/${verb}${name}&try=${envelope.try}&${query}`, (answer) => {
      const { code } = answer
      allowClose?.()
      if (over || envelope !== job.envelope || (hold && connection.dropIfAtFault(answer))) return
      if (hold && code === 'no_storage') {
        stopTimer()
        stopTimer = socket?.setTimer(takeBack, RETRY_MS) ?? ignore
      } else if (hold && (code === 'not_found' || code === 'forbidden')) {
        // A part that is repeated after its job was answered is not found either, so only the answer's own reply tells.
        if (!job.verdict || verb === job.verdict) end()
      } else if (unconfirmed.delete(request)) {
        const error = code && errorOf(answer)
        bytes -= (request.size ?? 0) + PART_OVERHEAD
        if (error) connection.report(error)
        if (error && request.body && verb === 'ack') conclude('nack', error) // the result is too large
        else if (verb !== 'part') end(!error)
      } else if (code === 'not_found') {
        stopTimer() // the callback goes on, and its result may yet answer a later try
      }
    }, request)
  }

  /** Goes on with a try on the present socket. It keeps touching, or the broker would give a long job to another worker. @param {Envelope} envelope */
  function attach(envelope) {
    job.envelope = envelope
    socket = connection.socket
    unwritten = new Set(unconfirmed)
    stopTimer()
    if (worker && socket) stopTimer = socket.setTimer(send, worker.timeout / 3, true)
  }

  function takeBack() {
    attach(job.envelope)
    send()
    flush()
  }

  function flush() {
    for (const request of unwritten) {
      const isPart = request.verb === 'part'
      // Parts wait as sends do, since one that is refused for the rate would be overtaken.
      if (!socket || (isPart && !(job.verdict && socket.closing) && !socket.canSend())) break
      unwritten.delete(request)
      if (!isPart) stopTimer()
      send(request)
    }
  }

  /** @param {Request['verb']} verb @param {object} query @param {Body} body */
  function add(verb, query, body) {
    const request = { verb, query: toQuery(query), body, size: verb === 'nack' ? undefined : byteLength(body) }
    bytes += (request.size ?? 0) + PART_OVERHEAD
    unconfirmed.add(request)
    unwritten.add(request)
    flush()
  }

  /** @param {Verdict} verdict @param {Failure} [failure] */
  function conclude(verdict, { message = '', final, delay } = {}) {
    if (over) return
    job.verdict = verdict
    // A nack that is refused would leave the job to time out, so a delay that is out of range is not passed on as it is.
    const pause = typeof delay === 'number' && delay >= 0 && Math.min(Math.ceil(delay), MAX_DELAY_MS)
    const query = { final: final === true, delay: pause, n: first.call && verdict !== 'return' && parts }
    add(verdict, query, verdict === 'ack' ? job.result : String(message).slice(0, MAX_REASON))
    if (!hold && !socket) end()
  }

  /** The job is answered, or is no longer this client's. @param {boolean} [confirmed] */
  function end(confirmed) {
    if (over) return
    over = true
    stopTimer()
    unwritten.clear()
    worker?.waiting.delete(job)
    connection.tasks.delete(job)
    onEnd(confirmed)
    settle()
    if (!job.verdict) controller?.abort()
  }

  const job = {
    name, attach, conclude, end,
    /** That of the latest try. */
    envelope: first,
    verdict: /** @type {Verdict | undefined} */ (undefined),
    result: /** @type {Body} */ (''),
    signal: /** @type {AbortSignal} */ (controller?.signal),
    whenEnded: /** @type {Promise<void>} */ (new Promise((resolve) => (settle = resolve))),

    /** @param {unknown} part */
    write(part) {
      const body = toBody(part)
      if (!first.call || over || job.verdict) return
      if (bytes > MAX_BYTES) throw newError('too_many', 'too many parts are waiting')
      add('part', { n: ++parts }, body)
    },

    wanted: () => first.path, // a job can outlast its subscription
    isUrgent: () => hold,
    onClaim: () => void (hold && takeBack()), // before the pull, so that the broker counts the job toward prefetch
    onWritable: flush,

    onDrop() {
      socket = undefined
      if (!hold && (job.verdict || worker?.waiting.has(job))) end()
    },

    onClose() {
      // The application may have seen a job finish whose callback has yet to return. Closing at once would lose its ack.
      const allowClose = socket?.delayClose()
      setTimeout(() => (flush(), allowClose?.()))
      Promise.resolve(connection.socket?.whenEnded).then(() => end())
    },
  }
  connection.tasks.add(job)
  attach(first)
  return job
}
