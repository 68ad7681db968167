import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { on, once } from 'node:events'
import { test } from 'node:test'
import WebSocket from 'ws'
import { startBroker } from './support/broker.mjs'
import { browserTest } from './support/browser.mjs'

const wordy = JSON.stringify(Array.from({ length: 2000 }, (_, id) => ({ id, name: 'é 😀', price: id % 17 })))

for (const offer of [{}, { serverMaxWindowBits: 9, clientMaxWindowBits: 10 }, { serverNoContextTakeover: true, clientNoContextTakeover: true }]) {
  test(`ws exchanges compressed messages after the offer ${JSON.stringify(offer)}`, async (t) => {
    const broker = await startBroker(t, '--compress')
    const socket = new WebSocket(`${broker.url}/bus/a?echo=1`, { perMessageDeflate: { threshold: 0, ...offer } })
    t.after(() => socket.terminate())
    const messages = on(socket, 'message')
    const [{ socket: tcp }] = await once(socket, 'upgrade')
    assert.equal(socket.extensions, 'permessage-deflate')
    const echoes = async (body) => assert.deepEqual((await messages.next()).value, [Buffer.from(body), typeof body !== 'string'])

    for (const part of [wordy.slice(0, 9), '']) socket.send(part, { fin: false })
    socket.send(wordy.slice(9))
    await echoes(wordy)
    assert.ok(tcp.bytesRead < wordy.length / 3 && tcp.bytesWritten < wordy.length / 3, `read ${tcp.bytesRead}, wrote ${tcp.bytesWritten}`)
    for (const body of [wordy, '', 'small', randomBytes(100_000)]) {
      socket.send(body)
      await echoes(body)
    }
    socket.send(Buffer.alloc(8 << 20))
    assert.equal((await once(socket, 'close'))[0], 1009)
  })
}

browserTest('Chromium exchanges compressed messages, and is closed for one that inflates past the limit', async (t, page) => {
  const broker = await startBroker(t, '--compress')
  await page.goto(`${broker.url}/healthz`)
  const bodies = [wordy, wordy, '', 'small', wordy.repeat(10), randomBytes(300_000).toString('base64')]
  const got = await page.evaluate(async (texts) => {
    const socket = new window.WebSocket(`ws://${window.location.host}/bus/a?echo=1`)
    const next = (type) => new Promise((resolve) => socket.addEventListener(type, resolve, { once: true }))
    await next('open')
    const echoes = []
    for (const text of texts) {
      socket.send(text)
      echoes.push((await next('message')).data)
    }
    socket.send(new Uint8Array(8 << 20))
    return { extensions: socket.extensions, echoes, code: (await next('close')).code }
  }, bodies)
  assert.match(got.extensions, /^permessage-deflate/)
  assert.deepEqual(got.echoes, bodies)
  assert.equal(got.code, 1009)
})
