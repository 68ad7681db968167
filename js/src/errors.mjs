/** @param {string} code @param {string} cause @param {string} [endpoint] @returns {import('../client.mjs').HermodError} */
export function newError(code, cause, endpoint) {
  return Object.assign(new Error(endpoint ? `${endpoint}: ${cause}` : cause), { code, endpoint })
}

/** The error that the broker sent. @param {import('./envelope.mjs').Envelope} envelope @param {string} [endpoint] */
export function errorOf({ code, body }, endpoint) {
  return newError(code, `${body}`, endpoint)
}

export const ignore = () => {}
