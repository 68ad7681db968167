/** @import { HermodError, Options } from '../client.mjs' */
/** @import { Socket } from './socket.mjs' */
import { errorOf, ignore, newError } from './errors.mjs'

const RENEW_EARLY_MS = 90_000 // a hidden tab's timers may be a minute late
const MIN_RENEWAL_MS = 250
const ASK_MS = 10_000 // sends may be waiting for the token function

/**
 * Gets tokens from the application, presents them and renews them.
 * @param {Options['token']} source @param {() => string[]} endpoints @param {() => number} nextRef @param {() => void} onUserChange
 * @param {(error?: HermodError) => void} onResult Called each time that the socket has had a token, or has not.
 */
export function createTokens(source, endpoints, nextRef, onUserChange, onResult) {
  /** @type {string | undefined} empty for a guest, and undefined before the first token */
  let user
  let cancelRenewal = ignore
  const renewable = typeof source === 'function' // asking again may give a better token
  const getToken = async () => (await (renewable ? source({ endpoints: endpoints() }) : source)) || ''
  const failure = (/** @type {unknown} */ cause) => Object.assign(newError('unauthorized', `cannot get a token: ${cause}`), { cause })
  const isGuest = () => !user

  /** @param {string} token */
  function noteUser(token) {
    const previous = user ?? userOf(token)
    user = userOf(token)
    if (previous !== user) onUserChange()
  }

  /** Notes the user before there is a connection. Otherwise the sends that wait could go out under a later user's token. */
  function learnUser() {
    if (user === undefined) getToken().then((token) => (user ??= userOf(token)), ignore) // `present` asks again, and reports a failure
  }

  /** @param {Socket} socket @param {(error?: HermodError) => void} done Is not called if the socket ends first. */
  function presentNow(socket, done) {
    /** @param {HermodError} [error] */
    function finish(error) {
      if (socket.closing) return
      const expiry = claimsOf(socket.token).exp * 1000
      cancelRenewal()
      if (expiry && renewable) cancelRenewal = socket.setTimer(() => present(socket), renewalDelay(expiry - Date.now()))
      onResult(error)
      done(error)
    }
    const askedAt = nextRef()
    new Promise((resolve, reject) => getToken().then(resolve, reject).then(socket.setTimer(() => reject('no answer'), ASK_MS))).then((token) => {
      if (socket.closing) return
      noteUser(token)
      if (!token || token === socket.token) return finish()
      // A send under the new token could overtake one that the old token is about to have refused.
      const releaseSends = socket.hold()
      socket.askedAt = askedAt
      socket.request('/multi/auth?', (answer) => {
        socket.askedAt = 0
        if (!answer.code) socket.token = token
        finish(answer.code ? errorOf(answer) : undefined)
        releaseSends()
      }, { body: token })
    }, (cause) => finish(failure(cause)))
  }

  /**
   * Presents a token, and new ones ahead of its expiry for as long as the socket lasts. Calls take turns, so that
   * a slow answer of the token function cannot replace a newer one.
   * @param {Socket} socket @returns {Promise<HermodError | undefined>} Stays pending if the socket ends first.
   */
  function present(socket) {
    return (socket.presented = Promise.resolve(socket.presented).then(() => new Promise((done) => presentNow(socket, done))))
  }

  /** @param {Socket} [socket] */
  async function refresh(socket) {
    const error = await (socket?.presented ? Promise.race([present(socket), socket.whenEnded]) : getToken().then(noteUser, failure))
    if (error) throw error
  }

  /**
   * Is called as a request is written. After a `forbidden`, the returned function asks for a token, and tells whether
   * the socket then has another than the request had. Requests that were written together share one call.
   * @param {Socket} socket
   */
  function secondChance(socket) {
    const { token, presented } = socket
    return async () => {
      await (presented === socket.presented ? present(socket) : socket.presented)
      return token !== socket.token
    }
  }

  return /** @type {const} */ ([renewable, present, refresh, secondChance, learnUser, isGuest])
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
