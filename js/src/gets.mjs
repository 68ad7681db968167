/** @import { HermodError } from '../client.mjs' */
import { newError } from './errors.mjs'
import { httpURL } from './urls.mjs'

/**
 * @typedef {{ endpoint: string, path: string, search: string, request?: AbortController,
 *   resolve: (page: any) => void, reject: (error: HermodError) => void }} Get
 */

/**
 * Reads values and history over HTTP, from the socket's broker and with its token. On the socket, a read would bring
 * all topics below, and beside a watch it would not wait for the writes of other nodes.
 * @param {import('./connection.mjs').Connection} connection
 */
export function createGets(connection) {
  const pending = /** @type {Set<Get>} */ (new Set())

  /** If the socket ends first, the next one repeats this. @param {Get} get */
  async function read(get, repeated = false) {
    const { socket } = connection
    if (!socket?.open) return
    const { token } = socket
    const { signal } = (get.request = new AbortController())
    const hasNewToken = connection.tokens.secondChance(socket)
    try {
      const response = await fetch(`${httpURL(socket.url, get.path)}&${get.search}`, { signal, headers: token ? { Authorization: `Bearer ${token}` } : {} })
      if (response.ok) {
        const page = await response.json()
        for (const item of page.values ?? page.messages) {
          if (item.binary) item.body = Uint8Array.from(atob(item.body), (byte) => byte.charCodeAt(0))
          delete item.binary
        }
        get.resolve(page)
      } else {
        const [, code = 'unavailable', cause = `HTTP ${response.status}`] = /^([a-z_]+): (.*)/.exec(await response.text()) ?? []
        if (code === 'forbidden' && !repeated && (await hasNewToken())) return void read(get, true)
        get.reject(newError(code, cause, get.endpoint))
      }
    } catch (cause) {
      if (signal.aborted) return
      get.reject(newError('unavailable', `${cause}`, get.endpoint))
    }
    pending.delete(get)
  }

  connection.features.push({
    wanted: () => pending,
    onOpen: () => pending.forEach((get) => read(get)),
    onDrop: () => pending.forEach((get) => get.request?.abort()),
    onClose: (error) => pending.forEach((get) => {
      get.request?.abort()
      get.reject(error)
    }),
  })
  return (/** @type {Get} */ get) => {
    pending.add(get)
    read(get)
  }
}
