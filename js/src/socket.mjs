/** @import { Body } from './body.mjs' */
/** @import { Envelope } from './envelope.mjs' */
import { toFrame } from './envelope.mjs'
import { ignore } from './errors.mjs'
import { createPacer } from './pacer.mjs'

const CLOSE_MS = 2000

/** @typedef {ReturnType<typeof createSocket>} Socket */
/** @typedef {(answer: Envelope) => unknown} OnAnswer */
/** @typedef {{ ref?: number, body?: Body, size?: number }} Payload With a `size`, a body that is too large is refused as the broker would. */
/** @typedef {[line: string, onAnswer: OnAnswer, payload?: Payload]} Request The line ends in ? or &. */

/**
 * Wraps one WebSocket, with the requests and timers that end with it.
 * @param {WebSocket & { terminate?: () => void }} webSocket @param {string} url @param {() => number} nextRef
 * @param {() => void} onWritable Called when a hold or a wait for the broker's rate is over.
 */
export function createSocket(webSocket, url, nextRef, onWritable) {
  const unanswered = /** @type {Map<number, [OnAnswer, size: number]>} */ (new Map()) // by ref
  const queue = /** @type {Map<number, Request>} */ (new Map()) // by ref: the requests that wait for the pacer
  const timers = new Set()
  const [setRate, countWrite, countAnswer, delayOf] = createPacer()
  let maxBody = 0
  let holds = 0
  let onEnd = ignore
  let cancelWait = ignore
  let closeDelays = 0
  let wakeClose = ignore
  let ended = false

  /** Starts a timer that ends with the socket, and returns a function that cancels it. @param {() => unknown} action @param {number} ms */
  function setTimer(action, ms, repeat = false) {
    const timer = repeat ? setInterval(action, ms) : setTimeout(() => timers.delete(timer) && action(), ms)
    timers.add(timer)
    return () => void (timers.delete(timer) && clearTimeout(timer))
  }

  /** Whether it is too soon to write. If so, a timer takes the writing up again. */
  function mustWait(isSend = false) {
    const delay = delayOf(isSend)
    if (delay <= 0) return false
    cancelWait()
    cancelWait = setTimer(() => flush() && onWritable(), delay)
    return true
  }

  /** Writes as many queued requests as the pacer allows, and returns whether that was all of them. */
  function flush() {
    for (const [ref, queued] of queue) {
      if (ended || mustWait()) return false
      queue.delete(ref)
      send(...queued)
    }
    return true
  }

  /** Writes at once, and leaves any repeat to the caller. @param {Request} request */
  function send(...[line, onAnswer, { ref = nextRef(), body = '', size = -1 } = {}]) {
    if (size > maxBody) return refuse(onAnswer, size, `the limit is ${maxBody}`)
    unanswered.set(ref, [onAnswer, size])
    countWrite()
    webSocket.send(toFrame(`${line}ref=${ref}\r\n`, body))
  }

  /** Queues a request, repeats it if it is over the rate, and returns its ref. @param {string} line @param {OnAnswer} onAnswer @param {Payload} [payload] */
  function request(line, onAnswer, payload, ref = nextRef()) {
    queue.set(ref, [line, (answer) => (answer.retry ? request(line, onAnswer, payload, ref) : onAnswer(answer)), { ...payload, ref }])
    flush()
    return ref
  }

  /** Only a graceful end waits for the closing handshake, which a dead socket would never finish. */
  function end(gracefully = false) {
    if (ended) return
    ended = socket.closing = true
    wakeClose()
    onEnd()
    timers.forEach(clearTimeout)
    webSocket.onmessage = webSocket.onclose = webSocket.onerror = ignore // the ws package throws an error that has no handler
    // Only 1000 tells the broker that the client will not be back.
    if (gracefully) webSocket.close(1000)
    else if (webSocket.terminate) webSocket.terminate()
    else webSocket.close()
  }

  webSocket.binaryType = 'arraybuffer'
  const socket = {
    closing: false,
    url,
    /** The one that the broker has accepted, if any. */
    token: '',
    /** The outcome of the latest token that was asked for. There is none before the hello. */
    presented: /** @type {Promise<import('../client.mjs').HermodError | undefined> | undefined} */ (undefined),
    /** While a token awaits the broker's answer, a ref from when it was asked for. */
    askedAt: 0,
    /** Paths whose stop has no answer yet. A new subscription waits for that answer, or it would get the old one's messages. */
    stopping: /** @type {Set<string>} */ (new Set()),
    whenEnded: /** @type {Promise<void>} */ (new Promise((resolve) => (onEnd = resolve))),
    setTimer, send, request, end,

    /** Queued requests go before sends. After a no, `onWritable` is called when the wait is over. */
    canSend: () => flush() && !holds && !mustWait(true),

    /** No send is written until the returned function is called. */
    hold() {
      holds++
      return () => --holds || onWritable()
    },

    /** The request is not written or repeated any more, and its answer is ignored. @param {number} ref */
    cancel(ref) {
      unanswered.delete(ref)
      queue.delete(ref)
    },

    /** Takes up any limits, as those of a hello, and passes an answer on. @param {Envelope} envelope */
    receive(envelope) {
      const { ref, retry, max_body: size, max_rate: rate } = envelope
      if (size) maxBody = +size
      if (rate) setRate(+rate)
      if (!ref) return
      const [onAnswer] = unanswered.get(+ref) ?? []
      unanswered.delete(+ref)
      countAnswer(retry)
      if (retry) mustWait() // starts the timer, without which a refused send would wait for the next send
      onAnswer?.(envelope)
    },

    /** After a 1009: something on the way has a lower size limit than the broker, and repeating the body would close every later socket too. */
    refuseLargest() {
      const [largest] = [...unanswered.values()].sort((a, b) => b[1] - a[1])
      if (largest?.[1] >= 0) refuse(...largest, 'the socket was closed over it')
    },

    /** Makes `close` wait until the returned function is called. */
    delayClose() {
      closeDelays++
      return () => {
        closeDelays--
        wakeClose()
      }
    },

    /** Ends the socket once nothing delays that, or the broker has stopped answering. */
    async close() {
      socket.closing = true
      while (closeDelays && !ended) {
        const cancel = setTimer(end, CLOSE_MS)
        await /** @type {Promise<void>} */ (new Promise((resolve) => (wakeClose = resolve)))
        cancel()
      }
      end(true)
    },
  }
  return socket
}

/** @param {OnAnswer} onAnswer @param {number} size @param {string} cause */
function refuse(onAnswer, size, cause) {
  onAnswer(/** @type {Envelope} */ ({ code: 'too_large', body: `the body is ${size} bytes long; ${cause}` }))
}
