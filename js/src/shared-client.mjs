/** @import { HermodError, State } from '../client.mjs' */
import { Hermod } from '../client.mjs'

/** @typedef {ReturnType<typeof shareClient>} SharedClient */
/** @typedef {{ state: State, error?: HermodError }} Status */

/** @type {Status} */
export const CONNECTING = { state: 'connecting' }

/**
 * Stands in for a client in a React tree. Rendering must have no effects, also on a server, so the real one is made at its first use.
 * @param {() => Hermod} create @param {boolean} owned Whether it is closed with the tree. @param {(error: HermodError) => void} onError
 */
export function shareClient(create, owned, onError) {
  let /** @type {Hermod | undefined} */ client
  let /** @type {(() => void)[]} */ stops = []
  let status = CONNECTING
  let mounted = false
  let released = false
  let /** @type {string | undefined} */ user
  const statusListeners = /** @type {Set<() => void>} */ (new Set())
  const refreshListeners = /** @type {Set<() => void>} */ (new Set())
  const userListeners = /** @type {Set<() => void>} */ (new Set())

  /** @param {Status} next */
  function setStatus(next) {
    status = next
    statusListeners.forEach((listener) => listener())
  }

  function current() {
    if (client) return client
    const made = (client = create())
    status = { state: made.state }
    stops = [
      made.on('state', (state) => setStatus({ state, error: state === 'open' ? undefined : status.error })),
      made.on('error', (error) => {
        if (!error.endpoint) setStatus({ ...status, error })
        onError(error)
      }),
    ]
    return made
  }

  const methods = Object.getOwnPropertyNames(Hermod.prototype).filter((name) => name !== 'constructor')
  const broker = /** @type {Hermod} */ ({
    ...Object.fromEntries(methods.map((name) => [name, (/** @type {unknown[]} */ ...values) => Reflect.get(current(), name)(...values)])),
    get state() {
      return status.state
    },
    async refresh() {
      await current().refresh()
      refreshListeners.forEach((listener) => listener())
    },
  })

  return {
    broker,
    getStatus: () => status,
    onStatus: listenersOf(statusListeners),
    onRefresh: listenersOf(refreshListeners),
    onUserChange: listenersOf(userListeners),

    /** Is told whom each token is for. @param {string} next */
    noteUser(next) {
      const previous = user ?? next
      user = next
      if (previous !== next) userListeners.forEach((listener) => listener())
    },

    /** Connects, and returns a function that lets go. Strict mode lets go and mounts again at once, and that keeps the socket. */
    mount() {
      if (released) client = undefined
      released = false
      mounted = true
      current()
      setStatus(status)
      return () => {
        mounted = false
        queueMicrotask(() => {
          if (mounted) return
          released = true
          stops.forEach((stop) => stop())
          if (owned) client?.close()
        })
      }
    },
  }
}

/** @param {Set<() => void>} listeners */
function listenersOf(listeners) {
  return (/** @type {() => void} */ listener) => {
    listeners.add(listener)
    return () => void listeners.delete(listener)
  }
}
