// The format of a frame on /multi: a line with a path and a query, then CR LF, then the body.

/** @import { Body } from './body.mjs' */
/** @import { Message } from '../client.mjs' */
import { isText, toBytes } from './body.mjs'
import { newError } from './errors.mjs'

const MAX_LINE = 8000 // the broker cannot answer a request whose line is over 8 KiB

/**
 * The parameters of a frame's query, with its `path` and `body`. `kind` is the word after /multi/, such as `ok`. A message has none.
 * @typedef {Record<'id' | 'ts' | 'topic' | 'from' | 'try' | 'reason' | 'gone' | 'member' | 'call' | 'end' | 'partial' | 'ref' | 'code' | 'retry'
 *   | 'ended' | 'tick' | 'max_body' | 'max_rate' | 'kind' | 'path', string> & { body: Body }} Envelope
 */

/** @param {string | ArrayBuffer} frame */
export function parseEnvelope(frame) {
  const whole = isText(frame) ? frame : new Uint8Array(frame)
  const line = isText(whole) ? whole.slice(0, whole.indexOf('\r')) : String.fromCharCode(...whole.slice(0, whole.indexOf(13))) // it is ASCII
  const [, kind, path, search] = /** @type {string[]} */ (/^(?:\/multi\/([^/?]*))?([^?]*)(.*)/.exec(line))
  return /** @type {Envelope} */ ({ ...parseQuery(search), kind, path, body: whole.slice(line.length + 2) })
}

/** @param {string} line ASCII, with its CR LF. @param {Body} body */
export function toFrame(line, body) {
  if (isText(body)) return line + body
  const whole = new Uint8Array(line.length + body.length)
  whole.set(toBytes(line))
  whole.set(body, line.length)
  return whole.buffer
}

/** @param {Envelope} envelope */
export function toMessage({ id, ts, topic, from, try: attempt, reason, gone }) {
  return /** @type {Message} */ ({ id, ts: +ts, topic, ...(from && { from }), ...(attempt && { try: +attempt }), ...(reason && { reason }), ...(gone && { gone: true }) })
}

/** @param {string} line @param {string} endpoint */
export function checkLength(line, endpoint) {
  if (line.length > MAX_LINE) throw newError('bad_request', 'the topic or an option is too long', endpoint)
}

/** Each parameter ends in &, so that queries can be joined. Empty ones are left out. @param {Record<string, any>} parameters */
export function toQuery(parameters) {
  return Object.entries(parameters)
    .map(([name, value]) => (value || typeof value === 'number' ? `${name}=${encodeURIComponent(value === true || value instanceof Date ? +value : value)}&` : ''))
    .join('')
}

/** @param {string} search Empty, or from the ? on. */
export function parseQuery(search) {
  const query = /** @type {Record<string, any>} */ ({})
  for (const [, name, value] of search.slice(1).replace(/\+/g, ' ').matchAll(/([^&=]+)=?([^&]*)/g)) query[decode(name)] = decode(value)
  return query
}

/** Leaves text as it is if its escapes are not UTF-8. @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text)
  } catch {
    return text
  }
}
