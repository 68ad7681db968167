/** @import { Body } from './body.mjs' */
/** @import { Subscription } from './subscription.mjs' */
import { byteLength, toBody } from './body.mjs'
import { errorOf, newError } from './errors.mjs'

const MAX_BODY = 4096
const MAX_UNANSWERED = 3 // with only one, a distant broker would get few of a cursor's moves

/**
 * A membership is a subscription with a body. The client is a member while any call of `join` has not left.
 * @param {import('./connection.mjs').Connection} connection @param {import('./subscriptions.mjs').Subscriptions} subscriptions
 * @param {import('./endpoint.mjs').Target} target @param {unknown} first @param {import('../client.mjs').WatchOptions['onError']} onError
 */
export function join(connection, subscriptions, target, first, onError) {
  /** @param {unknown} value */
  function check(value) {
    const body = toBody(value)
    if (byteLength(body) > MAX_BODY) throw newError('too_large', `the limit is ${MAX_BODY} bytes`, target.endpoint)
    return body
  }

  /** @param {Body} newest */
  function show(newest) {
    sub.body = newest
    sub.onWritable?.()
  }

  const body = check(first)
  const listener = { onError, onReady: () => sub.onWritable?.() }
  const leave = subscriptions.add(target, listener, (made) => writeUpdates(connection, made, target, body))
  const sub = /** @type {Subscription} */ (subscriptions.byPath.get(target.path))
  show(body)
  return { update: (/** @type {unknown} */ value) => void (sub.listeners.has(listener) && show(check(value))), leave }
}

/**
 * Writes a member's newest body whenever the socket has room, so that no older one waits.
 * @param {import('./connection.mjs').Connection} connection @param {Subscription} sub @param {import('./endpoint.mjs').Target} target @param {Body} first
 */
function writeUpdates(connection, sub, { endpoint, path }, first) {
  let /** @type {Body | undefined} */ written
  let unanswered = 0

  function write() {
    const { socket } = connection
    // It waits for the answer to the join, which may be repeated for the rate and would then bring an older body back.
    if (written === sub.body || !(sub.ready || sub.refusal) || !sub.listeners.size || unanswered >= MAX_UNANSWERED || !socket?.canSend()) return
    unanswered++
    socket.send(`${path}?`, (answer) => {
      const { code, retry } = answer
      unanswered--
      if (retry) written = undefined
      // A membership that is forbidden is also ended, and that is reported.
      else if (code && code !== 'forbidden' && !connection.dropIfAtFault(answer)) connection.report(errorOf(answer, endpoint), sub.handlers('onError'))
      write()
    }, { body: (written = sub.body) })
  }

  sub.body = first
  sub.onWritable = write
  sub.onStart = () => {
    written = sub.body
    unanswered = 0
  }
}
