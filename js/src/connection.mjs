/** @import { HermodError, Options, State } from '../client.mjs' */
/** @import { Envelope } from './envelope.mjs' */
/** @import { Socket } from './socket.mjs' */
import { parseEnvelope } from './envelope.mjs'
import { errorOf, ignore, newError } from './errors.mjs'
import { startHeartbeat } from './heartbeat.mjs'
import { createSocket } from './socket.mjs'
import { createTokens } from './tokens.mjs'
import { hostOf } from './urls.mjs'

const CONNECT_MS = 10_000
const HEALTHY_MS = 5000
const FIRST_RETRY_MS = 250
const MAX_RETRY_MS = 10_000
const URGENT_RETRY_MS = 1000
const WAKE_EVENTS = ['online', 'visibilitychange']

/** @typedef {ReturnType<typeof connect>} Connection */

/**
 * Something that outlives sockets, such as a subscription or a job. The connection knows it only by these hooks.
 * @typedef {object} Task
 * @property {() => string | string[]} [wanted] The paths that it needs a token to grant.
 * @property {() => unknown} [isUrgent] Whether the broker keeps something for it that a long pause would forfeit.
 * @property {() => void} [onClaim] A new socket takes requests, and first those that claim what the broker has kept.
 * @property {() => void} [onOpen] Follows onClaim.
 * @property {() => void} [onWritable] Follows onOpen, and each wait for the broker's rate.
 * @property {() => void} [onDrop] The socket is gone, and its requests get no answer.
 * @property {() => Promise<unknown>} [onRefresh] The application has asked for a new token.
 * @property {(error: HermodError) => void} [onUserChange] The token is for another user than the last one was.
 * @property {(error: HermodError) => unknown} [onClose] The client ends. Returns the handlers to tell of a refusal.
 */

/**
 * Keeps one socket open to one of the brokers, and dials again when it is lost.
 * @param {string[]} urls @param {string} clientId @param {Options['token']} token @param {NonNullable<Options['WebSocket']>} WebSocket
 * @param {ReturnType<typeof import('./handlers.mjs').createReport>} report @param {(state: State) => void} [onState]
 */
export function connect(urls, clientId, token, WebSocket, report, onState) {
  const tasks = /** @type {Set<Task>} */ (new Set())
  /** Calls a hook of all tasks, and gathers what they return. @type {(hook: keyof Task, error?: HermodError) => any[]} */
  const tell = (hook, error) => [...tasks].flatMap((task) => task[hook]?.(/** @type {HermodError} */ (error)) ?? [])
  const onWritable = () => tell('onWritable')
  /** Refs rise across sockets, so they also tell which of two requests was made first. */
  const nextRef = () => ++lastRef
  const endpoints = () => [...new Set(tell('wanted'))].map(decodeURIComponent)
  const [renewable, present, refresh, secondChance, learnUser, isGuest] = createTokens(token, endpoints, nextRef, onUserChange, onToken)
  let lastRef = 0
  let dials = 0
  let failures = 0
  let probe = ignore
  let /** @type {(() => void) | undefined} none until a broker has said hello */ noteLife
  let /** @type {Socket | undefined} also before it is open */ socket
  let /** @type {ReturnType<typeof setTimeout> | undefined} */ redial
  let /** @type {Promise<unknown> | undefined} */ closed

  function dial() {
    clearTimeout(redial)
    try {
      const url = urls[dials++ % urls.length]
      const webSocket = /** @type {WebSocket} */ (new WebSocket(url))
      const dialled = (socket = createSocket(webSocket, url, nextRef, onWritable))
      dialled.setTimer(() => connection.socket || drop(), CONNECT_MS)
      webSocket.onmessage = ({ data }) => receive(dialled, parseEnvelope(data))
      webSocket.onclose = ({ code }) => {
        if (code === 4001) return onRefusal(newError('unauthorized', 'the token is missing, expired or revoked'))
        drop()
        if (code === 1009) dialled.refuseLargest()
      }
      // Node 22 fires no close after a dial that fails.
      webSocket.onerror = (event) => connection.socket || drop(/** @type {ErrorEvent} */ (event).message)
    } catch (error) {
      drop(error)
    }
  }

  /** @param {Socket} from @param {Envelope} envelope */
  function receive(from, envelope) {
    const { kind, path, ref, ended, tick } = envelope
    noteLife?.()
    from.receive(envelope)
    if (ref) return
    if (kind === 'hello') {
      ;[probe, noteLife] = startHeartbeat(from, +tick, clientId, () => connection.socket, drop)
      present(from)
    } else if (kind === 'error' && !ended && !path.startsWith('/reply/')) {
      report(errorOf(envelope))
    } else {
      connection.receive(envelope)
    }
  }

  /** @param {HermodError} [error] */
  function onToken(error) {
    if (connection.socket) return error && report(error) // a renewal has failed, but the old token still holds
    if (error) return onRefusal(error)
    connection.socket = socket
    // If opening were enough to reset the delay, a broker that drops each socket at once would be dialled in a tight loop.
    socket?.setTimer(() => (failures = 0), HEALTHY_MS)
    tell('onClaim')
    tell('onOpen')
    onWritable()
    setState('open')
  }

  function onUserChange() {
    tell('onUserChange', newError('unauthorized', 'the token is for another user than this was sent by'))
    if (connection.socket) drop() // the broker does not let a socket change its user
  }

  /** Gives up the socket, and dials the next URL after a while. @param {unknown} [cause] */
  function drop(cause) {
    clearTimeout(redial)
    socket?.end()
    socket = connection.socket = undefined
    tell('onDrop')
    if (connection.state === 'closed') return
    if (!noteLife) {
      // A dial can fail before the application has added its handlers.
      if (dials === urls.length) queueMicrotask(() => report(newError('unavailable', `cannot connect to ${urls.map(hostOf)} yet: ${cause || 'no answer'}`)))
      learnUser()
    }
    // Without the random factor, all clients of a broker that restarts would come back at the same moment.
    const round = Math.floor(failures++ / urls.length)
    redial = setTimeout(dial, Math.min(FIRST_RETRY_MS * 2 ** round, tell('isUrgent').some(Boolean) ? URGENT_RETRY_MS : MAX_RETRY_MS) * (0.5 + Math.random()))
    setState('connecting')
  }

  /** A page that comes back into view or online should not wait out a retry delay, or trust its old socket. @param {Event} event */
  function wake({ type }) {
    if (type !== 'online' && globalThis.document?.hidden) return
    if (connection.socket) return probe()
    if (type !== 'online' && socket) return
    socket?.end() // it was dialled with no network
    failures = 0
    dial()
  }

  /** A fixed token that is refused would be refused on every socket, so that ends the client. @param {HermodError} error */
  function onRefusal(error) {
    if (connection.state === 'closed') return drop()
    if (renewable || error.code === 'unavailable') {
      drop()
      report(error)
    } else {
      socket?.end(true)
      report(error, shutDown(error))
    }
  }

  /** @param {HermodError} error */
  function shutDown(error) {
    clearTimeout(redial)
    for (const event of WAKE_EVENTS) globalThis.removeEventListener?.(event, wake)
    const errorHandlers = tell('onClose', error)
    closed = socket?.close()
    setState('closed')
    return errorHandlers
  }

  /** @param {State} state */
  function setState(state) {
    if (state === connection.state) return
    connection.state = state
    onState?.(state)
  }

  const connection = {
    state: /** @type {State} */ ('connecting'),
    /** There is one once the broker has said hello and accepted any token, so that requests may be made. */
    socket: /** @type {Socket | undefined} */ (undefined),
    /** Gets what answers no request. */
    receive: /** @type {(envelope: Envelope) => void} */ (ignore),
    tasks, report, drop, shutDown, nextRef, renewable, secondChance,
    refresh: () => Promise.all([refresh(socket), ...tell('onRefresh')]),

    /** Gives up the socket if it, and not the request, caused an error. @param {Envelope} answer @returns {boolean} Whether it did. */
    dropIfAtFault(answer) {
      if (answer.code === 'unavailable') drop()
      else if (answer.code === 'unauthorized' && !isGuest()) onRefusal(errorOf(answer))
      else return false
      return true
    },

    wanted: () => tell('wanted'),
    /** Opens another connection of the same client, whose token function is told this one's endpoints. @returns {unknown} */
    connectAgain: () => connect(urls, clientId, renewable ? () => /** @type {Function} */ (token)({ endpoints: endpoints() }) : token, WebSocket, report),

    async close() {
      if (connection.state !== 'closed') shutDown(newError('closed', 'the client is closed'))
      await closed
    },
  }
  for (const event of WAKE_EVENTS) globalThis.addEventListener?.(event, wake)
  dial()
  return connection
}
