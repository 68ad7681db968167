import { toBytes } from './body.mjs'
import { toQuery } from './envelope.mjs'
import { newError } from './errors.mjs'
import { httpURL } from './urls.mjs'

/**
 * Reads a page of values or messages over HTTP, from the socket's broker and with its token. If the socket ends first, the next one repeats it.
 * On the socket, a read of a value would bring all topics below, and beside a watch it would not wait for the writes of other nodes.
 * @param {import('./connection.mjs').Connection} connection @param {import('./endpoint.mjs').Target} target
 * @returns {Promise<any>}
 */
export function readPage(connection, { endpoint, path, query }) {
  let /** @type {import('./connection.mjs').Task} */ task
  return new Promise((resolve, reject) => {
    let /** @type {AbortController | undefined} */ controller

    async function read(repeated = false) {
      const { socket } = connection
      if (!socket) return
      const { token } = socket
      const { signal } = (controller = new AbortController())
      const hasNewToken = connection.secondChance(socket)
      try {
        const response = await fetch(httpURL(socket.url, path) + toQuery(query), { signal, headers: token ? { Authorization: `Bearer ${token}` } : {} })
        const text = await response.text()
        if (response.ok) return resolve(JSON.parse(text, decodeItem))
        const [, code = 'unavailable', cause = `HTTP ${response.status}`] = /^([a-z_]+): (.*)/.exec(text) ?? []
        if (code === 'forbidden' && !repeated && (await hasNewToken())) read(true)
        else reject(newError(code, cause, endpoint))
      } catch (cause) {
        if (!signal.aborted) reject(newError('unavailable', `${cause}`, endpoint))
      }
    }

    task = {
      wanted: () => path,
      onOpen: () => void read(),
      onDrop: () => controller?.abort(),
      onClose(error) {
        controller?.abort()
        reject(error)
      },
    }
    connection.tasks.add(task)
    read()
  }).finally(() => connection.tasks.delete(task))
}

/** @param {string} _ @param {any} value */
function decodeItem(_, value) {
  if (!value?.binary) return value
  delete value.binary
  return { ...value, body: toBytes(atob(value.body)) }
}
