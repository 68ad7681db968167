/* global Bun, process, setImmediate, URL, Response */

// Bun's publish/subscribe, which is uWebSockets, on Hermod's routes /pub and /sub.
const compress = process.argv.includes('--compress')
const [port, cert, key] = process.argv.slice(2).filter((argument) => argument !== '--compress')

// Publishing after the handlers is Bun's fastest way: from inside one, a burst of more
// than 32 messages makes it write each on its own.
let queue = []
function flush() {
  for (let i = 0; i < queue.length; i += 2) server.publish(queue[i], queue[i + 1], compress)
  queue = []
}

let posts = 0

const server = Bun.serve({
  hostname: '127.0.0.1',
  port: Number(port),
  development: false,
  tls: cert ? { cert: Bun.file(cert), key: Bun.file(key) } : undefined,
  routes: {
    '/pub/:topic': {
      async POST(request) {
        server.publish(request.params.topic, await request.text(), compress)
        return Response.json({ id: String(++posts) })
      },
    },
  },
  fetch(request) {
    const [, route, topic] = /^\/(pub|sub)\/(.+)/.exec(new URL(request.url).pathname) ?? []
    if (route && server.upgrade(request, { data: { route, topic } })) return
    return new Response('not found', { status: 404 })
  },
  websocket: {
    perMessageDeflate: compress && { compress: 'shared', decompress: 'shared' },
    open(socket) {
      if (socket.data.route === 'sub') socket.subscribe(socket.data.topic)
    },
    message(socket, body) {
      if (socket.data.route === 'pub' && queue.push(socket.data.topic, body) === 2) setImmediate(flush)
    },
  },
})
