/** @import { Callback, HermodError, SubscribeOptions, WorkCallback } from '../client.mjs' */
/** @import { Envelope } from './envelope.mjs' */
import { toMessage } from './envelope.mjs'
import { errorOf, ignore } from './errors.mjs'
import { invoke } from './handlers.mjs'
import { remember } from './ids.mjs'

/**
 * @typedef {SubscribeOptions & { callback?: Callback, work?: WorkCallback, onChange?: Function, late?: boolean }} Listener It hears nothing while it is `late`.
 * @typedef {ReturnType<typeof createSubscription> & Kind} Subscription
 */

/**
 * What values, replies, memberships and workers add to a subscription, beside replacing its methods.
 * @typedef {object} Kind
 * @property {string} [position] The id to resume after.
 * @property {boolean} [ready] It has caught up on this socket. Before that, taking a tick's position would skip the rest of its backlog.
 * @property {HermodError} [refusal] Why this socket does not have it, although the next is to be asked.
 * @property {boolean} [idle] The broker does not have it, and is to be asked neither to start nor to stop it.
 * @property {import('./body.mjs').Body} [body] Only a membership has one.
 * @property {import('./worker.mjs').Worker} [worker]
 * @property {import('./reply.mjs').Follow} [follow]
 * @property {() => void} [onStart] It is being asked for.
 * @property {() => void} [onWritable]
 * @property {() => void} [reset] The broker starts over with all values, or parts of a reply are missing. If it has this, ticks are no positions.
 * @property {(listener: Listener) => void} [catchUp] Gives a later listener the values that the others have.
 * @property {(error?: HermodError) => void} [onEnd]
 */

/**
 * The listeners of one endpoint, and their position in its messages. It outlives sockets.
 * @param {import('./connection.mjs').Connection} connection @param {Map<string, any>} byPath The connection's subscriptions.
 * @param {import('./endpoint.mjs').Target} target @param {string} options @param {string} backlog @param {() => void} onEnd
 */
export function createSubscription(connection, byPath, { endpoint, path }, options, backlog, onEnd) {
  const { report } = connection
  const listeners = /** @type {Set<Listener>} */ (new Set())
  const seen = /** @type {Set<string>} */ (new Set())
  const handlers = (/** @type {'onLost' | 'onError'} */ name) => [...listeners].map((listener) => listener[name])
  let resumed = false
  // Only the answer to the first request says whether such a backlog is whole. If a cut loses that answer, it counts as partial.
  let mayBePartial = /^(last|latest)=/.test(backlog)

  /** Skips the listeners that an earlier one adds or stops meanwhile. @param {(listener: Listener) => unknown} visit */
  function eachListener(visit) {
    for (const listener of [...listeners]) if (listeners.has(listener) && !listener.late) visit(listener)
  }

  /** Calls each callback once, even if several listeners share it, and returns how they end. @param {Envelope} envelope */
  function run(envelope) {
    const message = toMessage(envelope)
    const outcomes = /** @type {Map<Listener['callback'], ReturnType<typeof invoke>>} */ (new Map())
    eachListener(({ callback }) => outcomes.has(callback) || outcomes.set(callback, invoke(callback, envelope.body, message)))
    return [...outcomes.values()]
  }

  /** Subscribes from its position, if it has one. */
  function start(repeated = false) {
    const { socket } = connection
    if (!socket || socket.stopping.has(path) || sub.idle) return
    const hasNewToken = !repeated && connection.secondChance(socket)
    resumed = !!sub.position
    sub.refusal = undefined
    sub.onStart?.()
    sub.ref = socket.request(`${path}?${options}${resumed ? `after=${sub.position}&` : sub.backlog}`, (answer) => {
      if (listeners.size) answer.code ? refuse(answer, hasNewToken) : sub.confirm(answer)
    }, { body: sub.body })
  }

  /** @param {Envelope} answer @param {false | undefined | (() => Promise<boolean>)} hasNewToken */
  async function refuse(answer, hasNewToken) {
    if (!answer.ended && connection.dropIfAtFault(answer)) return
    const error = errorOf(answer, endpoint)
    const isForbidden = answer.code === 'forbidden'
    sub.ready = false
    const repeat = isForbidden && hasNewToken && (await hasNewToken())
    if (!listeners.size) return
    if (repeat) return start(true)
    // The next socket may have a token for a guest, or room for a member. A call's result cannot wait for that.
    const isKept = sub.body === undefined ? answer.code === 'unauthorized' && connection.renewable && !sub.follow : !isForbidden
    if (!isKept) return report(error, end(error))
    sub.refusal = error
    sub.releaseSends()
    report(error, handlers('onError'))
  }

  function stop() {
    const { socket } = connection
    if (!socket || socket.stopping.has(path) || sub.idle) return
    socket.stopping.add(path)
    socket.cancel(sub.ref) // or a subscribe that is refused for the rate would be repeated after its stop
    const allowClose = sub.worker && socket.delayClose() // jobs may be on their way, and must be returned
    socket.request(`/multi/stop${path}?`, ({ code }) => {
      allowClose?.()
      if (code && code !== 'bad_request') return connection.drop()
      socket.stopping.delete(path)
      byPath.get(path)?.start()
    })
  }

  /** Returns the error handlers of the listeners that it had. @param {HermodError} [error] */
  function end(error) {
    const errorHandlers = handlers('onError')
    listeners.clear()
    byPath.delete(path)
    connection.tasks.delete(sub)
    sub.onEnd?.(error)
    sub.releaseSends()
    onEnd()
    return errorHandlers
  }

  const base = {
    options, backlog, listeners, handlers, run, eachListener, start,
    /** That of its latest subscribe request. */
    ref: 0,
    releaseSends: ignore,
    wanted: () => path,
    // A membership goes first, so that a list finds the client itself.
    onClaim: () => void (sub.body !== undefined && start()),
    onOpen: () => void (sub.body === undefined && start()),
    onDrop: () => void (sub.ready = false),

    /** @param {HermodError} error */
    onClose(error) {
      if (sub.worker) stop()
      return end(error)
    },

    /** @param {Listener} listener */
    remove(listener) {
      if (!listeners.delete(listener) || listeners.size) return
      stop()
      end()
    },

    /** @param {Envelope} ok */
    confirm({ id, partial: isShort }) {
      const partial = isShort === '1' || (resumed && mayBePartial)
      mayBePartial = false
      sub.ready = true
      sub.advance(id)
      eachListener((listener) => invoke(listener.onReady, { partial }))
    },

    /** @param {string} [id] */
    advance(id) {
      if (!id || sub.worker) return
      sub.position = id
      sub.releaseSends()
    },

    /** Passes a message on, unless a resume has brought it a second time. @param {Envelope} envelope */
    deliver(envelope) {
      sub.advance(envelope.id)
      if (remember(seen, envelope.id)) run(envelope)
    },

    /** @param {Envelope} envelope */
    receive(envelope) {
      const { kind, id, reason, body } = envelope
      const { socket } = connection
      if (!kind) {
        sub.deliver(envelope)
      } else if (kind === 'tick' || kind === 'at') {
        if (sub.ready && !sub.reset) sub.advance(id)
      } else if (kind === 'ok' && sub.reset) {
        sub.confirm(envelope) // that of a reset answers no request
      } else if (kind === 'lost') {
        sub.reset?.()
        // A watcher loses nothing.
        if ([...listeners].some((listener) => listener.callback)) report({ endpoint, reason, message: body }, handlers('onLost'), 'lost')
      } else if (kind === 'error') {
        // A new token that was asked for with this endpoint has the last word, or tokens could end each other's subscriptions for ever.
        refuse(envelope, socket && sub.ref > socket.askedAt && connection.secondChance(socket))
      }
    },
  }
  const sub = /** @type {typeof base & Kind} */ (base)
  return base
}
