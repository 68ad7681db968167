/** @import { HermodError, Options } from '../client.mjs' */
/** @import { Socket } from './socket.mjs' */
import { errorOf, newError } from './errors.mjs'

const RENEW_EARLY_MS = 90_000 // a hidden tab's timers may be a minute late
const MIN_RENEWAL_MS = 250
const ASK_MS = 10_000 // sends may be waiting for the token function

/**
 * Gets tokens from the application, presents them and renews them.
 * @param {Options['token']} source @param {() => string[]} endpoints @param {() => void} onUserChange
 * @param {(socket: Socket, error?: HermodError) => void} onResult Called each time that a socket has had a token, or has not.
 */
export function createTokens(source, endpoints, onUserChange, onResult) {
  /** @type {string | undefined} empty for a guest, and undefined before the first token */
  let user
  let /** @type {(() => void) | undefined} */ cancelRenewal
  const getToken = async () => (await (typeof source === 'function' ? source({ endpoints: endpoints() }) : source)) || ''
  const failure = (/** @type {unknown} */ cause) => Object.assign(newError('unauthorized', `cannot get a token: ${cause}`), { cause })

  /** @param {string} token */
  function noteUser(token) {
    const previous = user
    user = userOf(token)
    if (previous !== undefined && previous !== user) onUserChange()
  }

  /** @param {Socket} socket @param {(error?: HermodError) => void} done Is not called if the socket ends first. */
  async function presentNow(socket, done) {
    /** @param {HermodError} [error] */
    function finish(error) {
      if (socket.closing) return
      const expiry = claimsOf(socket.token).exp * 1000
      cancelRenewal?.()
      if (expiry && tokens.renewable) cancelRenewal = socket.setTimer(() => tokens.present(socket), renewalDelay(expiry - Date.now()))
      onResult(socket, error)
      done(error)
    }
    const askedAt = socket.nextRef()
    let /** @type {string} */ token
    try {
      token = await new Promise((resolve, reject) => getToken().then(resolve, reject).then(socket.setTimer(() => reject('no answer'), ASK_MS)))
    } catch (cause) {
      return finish(failure(cause))
    }
    if (socket.closing) return
    noteUser(token)
    if (!token || token === socket.token) return finish()
    // A send under the new token could overtake one that the old token is about to have refused.
    const releaseSends = socket.holdSends()
    socket.askedAt = askedAt
    socket.request('/multi/auth?', (answer) => {
      const { code, max_rate: rate } = answer.query
      socket.askedAt = 0
      if (!code) socket.token = token
      if (rate) socket.setRate(+rate)
      finish(code ? errorOf(answer) : undefined)
      releaseSends()
    }, token)
  }

  const tokens = {
    /** Whether asking again may give a better token. */
    renewable: typeof source === 'function',
    isGuest: () => !user,

    /** Notes the user before there is a connection. Otherwise the sends that wait could go out under a later user's token. */
    async learnUser() {
      const first = user ?? (await getToken().then(userOf, () => undefined)) // `present` asks again, and reports a failure
      user ??= first
    },

    /**
     * Presents a token, and new ones ahead of its expiry for as long as the socket lasts. Calls take turns, so that
     * a slow answer of the token function cannot replace a newer one.
     * @param {Socket} socket @returns {Promise<HermodError | undefined>} Stays pending if the socket ends first.
     */
    present: (socket) => (socket.presented = Promise.resolve(socket.presented).then(() => new Promise((done) => presentNow(socket, done)))),

    /** @param {Socket} [socket] */
    async refresh(socket) {
      const error = await (socket?.presented
        ? Promise.race([tokens.present(socket), socket.whenEnded])
        : getToken().then(noteUser, failure))
      if (error) throw error
    },

    /**
     * Is called as a request is written. After a `forbidden`, the returned function asks for a token, and tells whether
     * the socket then has another than the request had. Requests that were written together share one call.
     * @param {Socket} socket
     */
    secondChance(socket) {
      const { token, presented } = socket
      return async () => {
        await (presented === socket.presented ? tokens.present(socket) : socket.presented)
        return token !== socket.token
      }
    },
  }
  return tokens
}

/** A JWT's claims, unverified, or none if it cannot be read. @param {string} token */
function claimsOf(token) {
  try {
    return Object(JSON.parse(atob(token.split('.')[1].replace(/-/g, '+').replace(/_/g, '/'))))
  } catch {
    return {}
  }
}

/** Tokens that name no user, or are no JWTs, count as one user. The prefix keeps that one apart from a guest. @param {string} token */
export function userOf(token) {
  return token && `user ${claimsOf(token).sub ?? ''}`
}

/** @param {number} left The token's remaining milliseconds, by this machine's clock. */
function renewalDelay(left) {
  if (left <= 0) return RENEW_EARLY_MS / 3 // this clock is ahead of the broker's, and renewing at once would never stop
  return Math.min(Math.max(left - RENEW_EARLY_MS, left / 2, MIN_RENEWAL_MS), 2 ** 31 - 1) // a longer timer would fire at once
}
