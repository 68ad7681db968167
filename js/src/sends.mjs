/** @import { HermodError } from '../client.mjs' */
import { byteLength, MAX_BYTES, toBody } from './body.mjs'
import { checkLength, toQuery } from './envelope.mjs'
import { errorOf, newError } from './errors.mjs'
import { randomId } from './ids.mjs'

const MAX_SENDS = 10_000
const RESEND_MS = 90_000 // the broker keeps a key for 120 s, and a send may wait 30 s there
const PARAMETERS = ['id', 'ttl', 'if', 'delete', 'tree', 'delay', 'tries', 'wait', 'for']

/** @typedef {ReturnType<typeof createSends>[0]} AddSend */
/** @typedef {{ ref: number, path: string, write: (socket?: import('./socket.mjs').Socket) => void, reject: (error: HermodError) => void }} Send */

/**
 * Writes sends in order, and again on each new socket until they are answered. Each has a key, by which the broker drops repeats.
 * @param {import('./connection.mjs').Connection} connection
 */
export function createSends(connection) {
  const keyPrefix = randomId()
  const holds = /** @type {Set<number>} */ (new Set()) // the refs from which on sends are held back, lowest first
  const pending = /** @type {Set<Send>} */ (new Set()) // all that have no answer, oldest first
  let unwritten = new Set(pending) // those of them that are yet to be written to this socket
  let outOfOrder = false
  let pendingBytes = 0

  function flush() {
    const { socket } = connection
    if (outOfOrder) unwritten = new Set([...pending].filter((send) => unwritten.has(send)))
    outOfOrder = false
    const [firstHold] = holds
    for (const send of unwritten) {
      if (firstHold < send.ref || !socket?.canSend()) break
      send.write(socket)
    }
  }

  /**
   * Throws if the send cannot be made.
   * @param {import('./endpoint.mjs').Target} target @param {unknown} value
   * @param {(sent: { id: string }) => void} resolve @param {Send['reject']} reject @param {string} [verb] Goes before the path, as /multi/cancel does.
   */
  function add({ endpoint, path, query }, value, resolve, reject, verb = '') {
    const body = toBody(value)
    const size = byteLength(body)
    if (pending.size >= MAX_SENDS || (pending.size && pendingBytes + size > MAX_BYTES)) throw newError('too_many', 'too many sends are waiting', endpoint)
    const ref = connection.nextRef()
    // Empty ones are passed on too: without its `if`, a set would replace any value.
    const parameters = PARAMETERS.map((name) => (name in query ? `${name}=${encodeURIComponent(query[name])}&` : '')).join('')
    const line = `${verb}${path}?${parameters}${toQuery({ key: query.key || keyPrefix + ref, join: 0 })}`
    checkLength(line, endpoint)
    let firstWritten = Infinity
    let wasForbidden = false

    function remove() {
      if (pending.delete(send)) pendingBytes -= size
      unwritten.delete(send)
    }

    /** @param {HermodError} error */
    function fail(error) {
      connection.socket?.cancel(ref)
      remove()
      reject(error)
    }

    /** Without a socket, it only fails if it is too late. @type {Send['write']} */
    function write(socket) {
      // Once the broker may have forgotten the key, a resend could store the message twice.
      if (Date.now() - firstWritten >= RESEND_MS) return fail(newError('unavailable', 'no answer: the broker may or may not have this message', endpoint))
      if (!socket) return
      const before = firstWritten
      const hasNewToken = connection.secondChance(socket)
      function putBack() {
        firstWritten = before // the broker stored nothing, so this write must not make the send expire
        unwritten.add(send)
        outOfOrder = true
      }
      firstWritten = Math.min(before, Date.now())
      unwritten.delete(send)
      socket.send(line, async (answer) => {
        const { code, retry, id } = answer
        if (retry) {
          putBack()
        } else if (!code) {
          remove()
          resolve({ id })
        } else if (code === 'forbidden' && !wasForbidden) {
          wasForbidden = true
          const releaseSends = socket.hold()
          if (await hasNewToken()) putBack()
          else fail(errorOf(answer, endpoint))
          releaseSends()
        } else if (!connection.dropIfAtFault(answer)) {
          fail(errorOf(answer, endpoint))
        }
      }, { ref, body, size })
    }

    const send = { ref, path, write, reject: fail }
    pendingBytes += size
    pending.add(send)
    unwritten.add(send)
    flush()
  }

  /** Holds back all later sends until the returned function is called. */
  function hold() {
    const ref = connection.nextRef()
    holds.add(ref)
    return () => void (holds.delete(ref) && flush())
  }

  const failAll = (/** @type {HermodError} */ error) => pending.forEach((send) => send.reject(error))
  connection.tasks.add({
    wanted: () => [...pending].map((send) => send.path),
    onWritable: flush,
    onDrop() {
      unwritten = new Set(pending)
      pending.forEach((send) => send.write())
    },
    onUserChange: failAll,
    onClose: failAll,
  })
  return /** @type {const} */ ([add, hold])
}
