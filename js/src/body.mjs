import { newError } from './errors.mjs'

/** @typedef {string | Uint8Array} Body */

/** How much may wait in each of the client's buffers. */
export const MAX_BYTES = 32 << 20
/** What a part counts for beside its body, so that empty ones are bounded too. */
export const PART_OVERHEAD = 128

/** @param {unknown} value @returns {value is string} */
export const isText = (value) => typeof value === 'string'

/** @param {string} text One character for each byte. */
export const toBytes = (text) => Uint8Array.from(text, (character) => character.charCodeAt(0))

/** Bytes are copied, since the caller may use them again. @param {unknown} value @returns {Body} */
export function toBody(value) {
  if (isText(value)) return value
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength).slice()
  if (value instanceof ArrayBuffer) return new Uint8Array(value).slice()
  throw newError('bad_request', 'a body is a string or bytes: use JSON.stringify')
}

/** Text counts as UTF-8, where half a surrogate pair is sent as U+FFFD, in three bytes. @param {Body} body */
export function byteLength(body) {
  let { length } = body
  if (isText(body)) for (const character of body.match(/[\x80-\u{10ffff}]/gu) ?? []) length += character > '\u07ff' ? 2 : 1
  return length
}
