import { parseQuery } from './envelope.mjs'

/** @typedef {{ endpoint: string, path: string, query: Record<string, any> }} Target An endpoint as it was written, and its parts. */

/**
 * Gives the path one spelling, or `/sub/%61` and `/sub/a` would be two subscriptions. Options override the query.
 * @param {string} endpoint @param {object} [options]
 * @returns {Target | undefined} Nothing for a bad escape or half a surrogate pair.
 */
export function parseEndpoint(endpoint, options = {}) {
  const [, spelling, search] = /** @type {string[]} */ (/^(?:\w+:\/\/[^/]*)?([^?#]*)([^#]*)/.exec(endpoint))
  const query = parseQuery(search)
  for (const [name, value] of [...Object.entries(query), ...Object.entries(options)]) {
    if (value !== undefined) query[name] = value === '0' && /^(echo|ack|latest)$/.test(name) ? false : value
  }
  try {
    decodeURIComponent(search) // parseQuery lets a bad escape pass
    return { endpoint, path: encodeURIComponent(decodeURIComponent(spelling)).replace(/%2F/g, '/'), query }
  } catch {
    return undefined
  }
}

/** Escapes only what `parseEndpoint` would not take as it is. @param {string} route @param {string} topic */
export function endpointOf(route, topic) {
  return `/${route}/${topic.replace(/[%?#]/g, encodeURIComponent)}`
}
