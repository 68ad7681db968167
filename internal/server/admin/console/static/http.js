// Plain HTTP requests to the broker that served this page.

/** The broker's base URL, with any prefix that it is mounted under. */
export const base = new URL('..', import.meta.url)

const PATIENCE_MS = 5000

/** The broker, or a proxy before it, answered with an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message)
    this.status = status
  }
}

/**
 * @param {string} method
 * @param {string} path from the broker's root, spelled as in a URL
 * @param {{ bearer: string, body?: string, query?: Record<string, string> | string }} options
 */
export async function request(method, path, { bearer, body, query }) {
  if (/[^ -~]/.test(bearer)) throw new Refusal(401, 'A key or token has only ASCII characters.')
  const url = new URL(`./${keepDots(path.slice(1))}`, base)
  url.search = String(new URLSearchParams(query))
  const response = await fetch(url, {
    method,
    body,
    headers: bearer ? { Authorization: `Bearer ${bearer}` } : {},
    cache: 'no-store',
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch((cause) => {
    throw new Error(`The broker did not answer.${method === 'GET' ? '' : ' It may have acted all the same.'}`, { cause })
  })
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim().slice(0, 400) || `Status ${response.status}`)
  return response
}

/**
 * Spells a topic as in a URL.
 * @param {string} topic
 */
export function escapeTopic(topic) {
  return topic.split('/').map(encodeURIComponent).join('/')
}

/**
 * A browser resolves the segments `.` and `..`, which in a topic are ordinary. The broker
 * decodes a path before it routes it, so the slash before them can be escaped. So must a
 * backslash be, which a browser takes for a slash.
 * @param {string} path
 */
function keepDots(path) {
  return path.replace(/\/(?=(\.|%2e){1,2}(\/|$))/gi, '%2F').replaceAll('\\', '%5C')
}
