import { newError } from './errors.mjs'
import { scriptURL } from './script-url.mjs'

/** Captures the s of a secure scheme, any user and password, the host, the path and the query. */
const BROKER_URL = /^(?:http|ws)(s?):\/\/([^/?#]*@)?((?:\[[\da-f:.]+\]|[^\s/?#:]+)(?::\d*)?)(\/[^?#]*)?(?:\?([^#]*))?(?:#|$)/i

/** The broker that served this script or, for a copy in a bundle, the page's origin. */
export function defaultURL() {
  return /^(http[^?#]*)\/js\/client\.m?js([?#]|$)/.exec(scriptURL)?.[1] ?? globalThis.location?.origin
}

/** @param {string | URL} base @param {string} clientId */
export function socketURL(base, clientId) {
  let url = `${base}`.trim()
  const { href, origin } = globalThis.location ?? {}
  if (href && !BROKER_URL.test(url)) url = new URL(url, href.startsWith('blob:') ? origin : href).href
  const parts = BROKER_URL.exec(url)
  if (!parts) throw newError('bad_request', `${/^(?!(?:http|ws)s?:)[\w+.-]+:/i.exec(url) ?? 'this'} is not an http, https, ws or wss URL`)
  const [, secure, credentials = '', host, path = '', query] = parts
  return `ws${secure.toLowerCase()}://${credentials}${host}${path.replace(/\/*$/, '/multi')}?${query ? `${query}&` : ''}meta=1&client=${clientId}`
}

/**
 * The same broker's URL for a path, ending in ? or &. It lacks the user and password, which fetch refuses, and the client's name,
 * which would hide its own messages on a bus. Fetch would resolve the segments . and .., so the slash before a dot is escaped.
 * @param {string} url A socket's. @param {string} path
 */
export function httpURL(url, path) {
  return url.replace(/^ws(s?:..)(?:[^/]*@)?(.*?)\/multi(\?.*)meta=.*/, `http$1$2${path.replace(/\/\./g, '%2F.')}$3`)
}

/** The part of a URL that an error may show. The rest can hold a password or a token. @param {string} url */
export function hostOf(url) {
  return BROKER_URL.exec(url)?.[3]
}
