/** @import { Call, HermodError } from '../client.mjs' */
/** @import { Target } from './endpoint.mjs' */
/** @import { Subscription } from './subscription.mjs' */
import { ignore, newError } from './errors.mjs'
import { createReply } from './reply.mjs'

/**
 * Makes a call, or follows an earlier one. Its reply has one subscription, however many follow it.
 * @param {import('./connection.mjs').Connection} connection @param {import('./sends.mjs').AddSend} send
 * @param {import('./subscriptions.mjs').Subscriptions} subscriptions
 * @param {() => Target} parse Gives the call's target, or throws. @param {string} key @param {unknown} [body] None if the call was made before.
 * @returns {Call}
 */
export function call(connection, send, subscriptions, parse, key, body) {
  const isNew = body !== undefined
  const [follow, deliver, noteLoss, end] = createReply()

  function cancel() {
    const sent = /** @type {Promise<void>} */ (new Promise((resolve, reject) => send({ ...parse(), query: { key } }, '', () => resolve(), reject, '/multi/cancel')))
    sent.catch(ignore)
    return sent
  }

  /** @param {Subscription} sub @param {Target} target @param {string} queue */
  function prepare(sub, target, queue) {
    const stopAll = () => sub.listeners.forEach(sub.remove)
    /** @param {HermodError} error */
    function fail(error) {
      end(error)
      stopAll()
    }
    sub.follow = follow
    sub.wanted = () => (isNew ? target.path : queue)
    sub.advance = ignore // only the id of a delivery is a position in a reply
    sub.reset = noteLoss
    sub.onEnd = (error) => error && end(error)
    sub.deliver = (envelope) => {
      sub.position = envelope.id
      sub.idle = !!envelope.end
      deliver(envelope)
      if (sub.idle) stopAll()
    }
    // This listener stays until the call has an answer. A stop could overtake the call, and would then stop nothing.
    const sending = {}
    sub.idle = isNew // the call itself subscribes
    if (!isNew) return
    sub.listeners.add(sending)
    new Promise((_, reject) => send(target, body, () => {
      sub.idle = false
      sub.ref = connection.nextRef()
      sub.remove(sending)
    }, reject)).catch(fail)
  }

  try {
    if (!/^[\w.~-]{16,64}$/.test(key)) throw newError('bad_request', 'a key is 16 to 64 URL-safe characters')
    const target = parse()
    const queue = target.path.replace('call', 'reply')
    const path = `${queue}/${key}`
    const stop = subscriptions.add({ ...target, path, query: {} }, { onError: ignore }, (sub) => prepare(sub, target, queue)) // the result has the error
    return (subscriptions.byPath.get(path)?.follow ?? follow)(key, cancel, stop)
  } catch (error) {
    end(/** @type {HermodError} */ (error))
    return follow(key, cancel, ignore)
  }
}
