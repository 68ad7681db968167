import assert from 'node:assert/strict'
import { connect, consoleTest, focused, open, press, shows } from './console.mjs'

const MiB = 1 << 20

consoleTest('a flood is counted in full, but only its newest messages are drawn and kept', async ({ t, page, broker }) => {
  const sender = connect(t, broker.url)
  await open(page, broker.url)
  await page.evaluate(() => {
    globalThis.rowsMade = 0
    const count = (changes) => changes.forEach(({ addedNodes }) => (globalThis.rowsMade += addedNodes.length))
    new MutationObserver(count).observe(document.querySelector('#feed'), { childList: true })
  })

  await Promise.all(Array.from({ length: 5000 }, (_, i) => sender.send('/pub/news', `message ${i}`)))
  await broker.post('/pub/news', 'last')
  await shows(page, '#feed-tally', '5,001 received · newest 100 kept')
  await shows(page, '#feed li:first-child .body', 'last')
  assert.equal(await page.locator('#feed li').count(), 100)
  assert.ok((await page.evaluate(() => globalThis.rowsMade)) < 5001, 'a row was made for every message')
})

consoleTest('large bodies are cut short and let go of, even while the list is paused', async ({ page, broker }) => {
  await open(page, broker.url)
  await press(page, 'Pause')
  for (let i = 0; i < 20; i++) {
    await broker.post('/pub/news', 'x'.repeat(MiB))
    await broker.post('/pub/news', new Uint8Array(MiB).fill(255))
  }
  await shows(page, '#feed-tally', '40 received')

  const devtools = await page.context().newCDPSession(page)
  await devtools.send('HeapProfiler.collectGarbage')
  const { usedSize, backingStorageSize } = await devtools.send('Runtime.getHeapUsage')
  assert.ok(usedSize + backingStorageSize < 15 * MiB, `of 40 MiB, the page holds ${usedSize} + ${backingStorageSize} bytes`)

  await press(page, 'Pause')
  await shows(page, '#feed li:nth-child(-n+2) .body', `${'ff '.repeat(24)}…`, `${'x'.repeat(400)}…`)
  await shows(page, '#feed li:nth-child(-n+2) .badge', 'binary, 1 MiB', '1,048,576 characters')
})

consoleTest('a loss stays on show after a flood has pushed its notice out of the list', async ({ t, page, broker }) => {
  const sender = connect(t, broker.url)
  await open(page, broker.url)
  await press(page, 'Resume from a foreign id')
  await shows(page, '#feed-tally', '1 loss')
  await Promise.all(Array.from({ length: 100 }, () => sender.send('/pub/news', 'x')))
  await shows(page, '#feed .notice')
  await page.locator('#feed-gap').getByText('Lost on /sub/news (reset).').waitFor()
  await press(page, 'Dismiss')
  assert.equal(await page.locator('#feed-gap').isVisible(), false)
  assert.equal(await focused(page), 'feed-pause')
})
