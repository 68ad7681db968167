/** @import { Call, HermodError } from '../client.mjs' */
/** @import { Body } from './body.mjs' */
import { isText, MAX_BYTES, PART_OVERHEAD } from './body.mjs'
import { ignore, newError } from './errors.mjs'

/** @typedef {(key: string, cancel: Call['cancel'], onLeave: () => void) => Call} Follow Makes the object that the application sees. */

/** Keeps what has come of a call's answer. */
export function createReply() {
  // The newest parts of the latest try. They are numbered across tries, from `first` to before `next`.
  const parts = /** @type {Map<number, Body>} */ (new Map())
  const followers = /** @type {Set<() => void>} */ (new Set())
  const notify = () => followers.forEach((follower) => follower())
  let first = 0
  let next = 0
  let start = 0 // the number of the latest try's first part
  let bytes = 0
  let attempt = 0
  let text = ''
  let partial = false
  let lost = false
  let /** @type {[error?: HermodError, result?: Body] | undefined} */ outcome

  /** The loss is in the try of the next delivery, which may be a new one. */
  const noteLoss = () => void (lost = true)

  /** @param {[error?: HermodError, result?: Body]} how */
  function end(...how) {
    outcome ??= how
    notify()
  }

  /** @param {import('./envelope.mjs').Envelope} envelope */
  function deliver({ try: newest, end: code, body }) {
    if (+newest > attempt) {
      parts.clear()
      bytes = 0
      attempt = +newest
      text = ''
      partial = false
      start = first = next
    }
    partial ||= lost
    lost = false
    if (code) return end(code === 'done' ? undefined : newError(code, `${body}` || code), body)
    if (isText(body)) text += body
    for (; bytes > MAX_BYTES; parts.delete(first++)) bytes -= /** @type {Body} */ (parts.get(first)).length + PART_OVERHEAD
    bytes += body.length + PART_OVERHEAD
    parts.set(next++, body)
    notify()
  }

  /** @type {Follow} */
  function follow(key, cancel, onLeave) {
    const waiting = /** @type {((value?: unknown) => void)[]} */ ([])
    let skipped = -1 // the try of which an iterator came too late for some parts
    let left = false
    let onChange = ignore
    /** @type {Call['result']} */
    const result = new Promise((resolve, reject) => {
      onChange = () => {
        if (left) reject(newError('closed', 'the call was left'))
        else if (outcome?.[0]) reject(outcome[0])
        else if (outcome) resolve(/** @type {Body} */ (outcome[1]))
        for (const wake of waiting.splice(0)) wake()
      }
    })
    result.catch(ignore) // a caller may read only the parts
    followers.add(onChange)
    onChange()
    return {
      key, result, cancel,
      get try() { return attempt },
      get text() { return text },
      get partial() { return partial || skipped === attempt },
      leave() {
        left = true
        onChange()
        followers.delete(onChange)
        onLeave()
      },
      async *[Symbol.asyncIterator]() {
        for (let at = 0; !left;) {
          if (Math.max(at, start) < first) skipped = attempt
          at = Math.max(at, first)
          if (at < next) yield /** @type {Body} */ (parts.get(at++))
          else if (outcome) return
          else await new Promise((wake) => waiting.push(wake))
        }
      },
    }
  }

  return /** @type {const} */ ([follow, deliver, noteLoss, end])
}
