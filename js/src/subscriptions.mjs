/** @import { Connection } from './connection.mjs' */
/** @import { Target } from './endpoint.mjs' */
/** @import { Listener, Subscription } from './subscription.mjs' */
import { checkLength, toQuery } from './envelope.mjs'
import { ignore, newError } from './errors.mjs'
import { invoke } from './handlers.mjs'
import { createSubscription } from './subscription.mjs'
import { keepValues } from './values.mjs'
import { addWorker, createJobs } from './worker.mjs'

const JOB_TIMEOUT_MS = 30_000
const MAX_SPARES = 8

/**
 * @typedef {object} Subscriptions
 * @property {Map<string, Subscription>} byPath
 * @property {(target: Target, listener: Listener, prepare?: (sub: Subscription) => void) => () => void} add
 * Returns a function that stops the listener, or throws. `prepare` gets a new subscription before it is made.
 * @property {(path: string, callback?: Function) => void} remove Stops the path's listeners that have this callback, or all of them.
 */

/**
 * Keeps a connection's subscriptions, one for each path, and routes what arrives to them.
 * @param {Connection} connection @param {() => () => void} holdSends @param {() => void} [onEmpty] @returns {Subscriptions}
 */
export function createSubscriptions(connection, holdSends, onEmpty = ignore, depth = 0) {
  const byPath = /** @type {Map<string, Subscription>} */ (new Map())
  const receiveJob = createJobs(connection)
  const checkEmpty = () => queueMicrotask(() => byPath.size || spare || onEmpty())
  let /** @type {Subscriptions | undefined} */ spare

  /**
   * A socket can have a path only once, and ids do not compare, so a second backlog cannot be spliced into a running subscription.
   * It goes to a spare connection, which may have a spare in turn, and which lasts while it has subscriptions.
   */
  function openSpare() {
    const other = /** @type {Connection} */ (connection.connectAgain())
    const subscriptions = createSubscriptions(other, holdSends, other.close, depth + 1)
    const task = { wanted: other.wanted, onRefresh: other.refresh, onUserChange: other.drop, onClose: other.shutDown }
    connection.tasks.add(task)
    other.tasks.add({
      // If the broker has no room for the spare, sends must not wait for it.
      onDrop: () => connection.socket && subscriptions.byPath.forEach((sub) => sub.releaseSends()),
      onClose() {
        connection.tasks.delete(task)
        spare = undefined
        checkEmpty()
      },
    })
    return subscriptions
  }

  /** Tells a later listener what the others know, once its caller has the function that stops it. @param {Subscription} sub @param {Listener} listener */
  function welcome(sub, listener) {
    const { ready, refusal } = sub
    listener.late = !!sub.catchUp
    queueMicrotask(() => {
      const isReady = listener.late ? sub.ready : ready
      listener.late = false
      if (sub.listeners.has(listener)) sub.catchUp?.(listener)
      if (!sub.listeners.has(listener)) return
      if (isReady) invoke(listener.onReady, { partial: false })
      else if (refusal) connection.report(refusal, [listener.onError])
    })
  }

  connection.receive = (envelope) => {
    const { kind, path } = envelope
    const newest = byPath.get(path)
    const sub = connection.socket?.stopping.has(path) ? undefined : newest
    if (kind === 'tick') byPath.forEach((each) => each.receive(envelope))
    else if (kind ? kind !== 'cancelled' : !path.startsWith('/pull/')) sub?.receive(envelope)
    // No one else gets this job, so ignoring one that arrives after a stop would lose it.
    else if (envelope.try) receiveJob(envelope, sub?.worker)
    else if (newest) newest.run(envelope)
    else connection.report({ endpoint: path, reason: 'stopped', message: 'a job without ack arrived after the stop' }, [], 'lost')
  }

  return {
    byPath,

    add(target, listener, prepare) {
      const { endpoint, path, query: { after, since, last, latest, echo, ack } } = target
      const { work } = listener
      const prefetch = target.query.prefetch || 1
      const timeout = target.query.timeout || JOB_TIMEOUT_MS
      const isQueue = path.startsWith('/pull/')
      const options = toQuery({ echo: !!echo, hold: !!work, ...((ack ?? isQueue) && { ack: ack ?? true, prefetch, timeout }) })
      const backlog = toQuery({ after, since, last, latest })
      checkLength(path + options + backlog, endpoint)
      const running = byPath.get(path)
      if (running && !isQueue && (backlog || (running.reset && running.backlog))) {
        if (depth >= MAX_SPARES) throw newError('too_many', 'too many listeners have a backlog', endpoint)
        return (spare ??= openSpare()).add(target, listener)
      }
      if (running && (work || backlog || options !== running.options)) throw newError('conflict', 'this client has it already, with other options or as a worker', endpoint)
      const /** @type {Subscription} */ sub = running ?? createSubscription(connection, byPath, target, options, backlog, checkEmpty)
      sub.listeners.add(listener)
      if (running) {
        welcome(sub, listener)
      } else {
        byPath.set(path, sub)
        connection.tasks.add(sub)
        if (isQueue) addWorker(sub, prefetch, timeout, work)
        else if (/^.(get|who)/.test(path)) keepValues(sub, path.startsWith('/who/'))
        // Later sends wait until it has a position. Otherwise a cut could let a send through while
        // the subscription starts anew, and it would miss the send's echo or a reply to it.
        else if (!after && !prepare) sub.releaseSends = holdSends()
        prepare?.(sub)
        sub.start()
      }
      return () => sub.remove(listener)
    },

    remove(path, callback) {
      const sub = byPath.get(path)
      sub?.listeners.forEach((listener) => (!callback || listener.callback === callback) && sub.remove(listener))
      spare?.remove(path, callback)
    },
  }
}
