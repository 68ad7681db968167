// Runs each example as its README says, against the real broker.
import assert from 'node:assert/strict'
import { hostname } from 'node:os'
import { startBroker } from '../js/test/support/broker.mjs'
import { browserTest } from '../js/test/support/browser.mjs'
import { startProxy } from '../js/test/support/proxy.mjs'
import { until } from '../js/test/support/wait.mjs'
import { openPage, startProgram } from './test/programs.mjs'

browserTest('dashboard: tiles start with the newest readings, follow them, and go with their values', async (t, page) => {
  const broker = await startBroker(t)
  const proxy = await startProxy(t, broker.url)
  await broker.post('/set/machines/attic/temperature', '20 °C')
  await broker.post('/set/machines/attic/temperature', '21 °C')
  await openPage(t, page, 'dashboard', proxy.url)
  await page.getByText('21 °C').waitFor()

  const publisher = startProgram(t, 'dashboard/publish.mjs', broker.url)
  const uptime = page.locator('dl div', { hasText: `${hostname()}/uptime` }).locator('dd')
  const before = await uptime.textContent()
  await until(async () => parseInt(await uptime.textContent()) > parseInt(before))
  assert.equal(await page.locator('dt').count(), 4)
  await publisher.stop()

  const successor = await startBroker(t)
  await successor.post('/set/machines/cellar/temperature', '9 °C')
  proxy.target = successor.url
  proxy.cut()
  await page.getByText('9 °C').waitFor()
  assert.deepEqual(await page.locator('dt').allTextContents(), ['cellar/temperature'])
})

browserTest('worker: an answer streams in, outlives a reload, and can be stopped', async (t, page) => {
  const broker = await startBroker(t)
  const worker = startProgram(t, 'worker/worker.mjs', broker.url)
  await openPage(t, page, 'worker', broker.url)
  const ask = async (limit) => {
    await page.getByLabel('Primes up to').fill(limit)
    await page.getByRole('button', { name: 'Ask' }).click()
  }
  await ask('12')
  await page.getByText('There are 5 primes up to 12.').waitFor()
  assert.equal(await page.textContent('article'), '2 3 5 7 11 ')
  await ask('twelve')
  await page.getByText('twelve is not a whole number').waitFor()

  await ask('1000000')
  await page.getByText('2 3 5 7').waitFor()
  await page.reload()
  await page.getByText('2 3 5 7 11 13').waitFor()
  await page.getByRole('button', { name: 'Stop' }).click()
  await page.getByText('Stopped.').waitFor()
  await until(() => worker.output.includes('stopped on'))
  assert.deepEqual(await worker.stop(), [0, null])
  assert.match(worker.output, /^started on 12\n[^]*twelve[^]*\nstarted on 1000000\nstopped on 1000000\n$/)
})
