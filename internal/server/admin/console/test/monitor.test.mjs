import assert from 'node:assert/strict'
import { startBroker } from '../../../../../js/test/support/broker.mjs'
import { startProxy } from '../../../../../js/test/support/proxy.mjs'
import { until } from '../../../../../js/test/support/wait.mjs'
import { columnShows, consoleTest, KEY, open, press, shows, turnTo } from './console.mjs'

const PATHS = '#topics tbody th'
const STATE = '#monitor-state'

consoleTest('the link that the broker prints unlocks the page, and leaves the address bar', async ({ t, page }) => {
  const broker = await startBroker(t)
  const [link] = await until(() => /http\S+#key=\S+/.exec(broker.output))
  await page.goto(link)
  await shows(page, STATE, 'Live')
  assert.equal(page.url(), `${broker.url}/`)
  await page.reload()
  await shows(page, PATHS, '/sub/news')

  await press(page, 'Forget key')
  await shows(page, PATHS)
  await page.reload()
  await shows(page, STATE, 'Locked')
  await page.goto(link)
  await shows(page, STATE, 'Live')
  assert.equal(page.url(), `${broker.url}/`)
})

consoleTest(
  'a wrong key is refused in words',
  async ({ page, broker }) => {
    await open(page, broker.url)
    for (const key of ['wrong', 'ключ']) {
      await page.getByLabel('Admin key').fill(key)
      await press(page, 'Unlock')
      await page.getByRole('alert').getByText('refused that key').waitFor()
      assert.equal(await page.locator('#figures').isVisible(), false)
    }
    await page.getByLabel('Admin key').fill(KEY)
    await press(page, 'Unlock')
    await page.getByRole('table').waitFor()
  },
  { failingRequests: true },
)

consoleTest(
  'a broker that goes away is shown as away, and its successor reports the loss',
  async ({ t, page, broker }) => {
    const proxy = await startProxy(t, broker.url)
    await open(page, proxy.url, `#key=${KEY}`)
    await shows(page, PATHS, '/sub/news')
    await broker.stop()
    await page.getByText('The broker is not answering').waitFor()
    await shows(page, '#topics.stale .banner', 'The broker did not answer.')
    await turnTo(page, 'Nodes')
    await shows(page, '#nodes .banner', 'The broker did not answer.')
    assert.equal(await page.locator('#nodes .blank').isVisible(), false)
    await shows(page, '#link-state', 'Reconnecting…')

    proxy.target = (await startBroker(t, '--admin-key', KEY)).url
    await shows(page, STATE, 'Live')
    await shows(page, '#feed [data-tone=bad] b', 'Lost on /sub/news (reset).')
    await columnShows(page, 'nodes', 2, 'ready')
    await shows(page, '#nodes .banner', '')
  },
  { failingRequests: true },
)

consoleTest('figures and charts follow the broker', async ({ page, broker }) => {
  await open(page, broker.url, `#key=${KEY}`)
  await shows(page, '#rate-in, #rate-out', '0', '0')
  await broker.post('/push/jobs', 'job')
  for (let i = 0; i < 5; i++) await broker.post('/pub/news', 'x'.repeat(500_000))
  await shows(page, '#connection-count, #window-messages, #jobs-waiting', '1', '5', '1')
  assert.match(await page.locator('#window-bytes-text').textContent(), /^2\.\d MiB of 256 MiB$/)
  assert.equal(Math.round(100 * (await page.locator('#window-bytes').evaluate((bar) => bar.value))), 1)
  await until(() => page.locator('#rates-chart .line').evaluateAll((lines) => lines.every((line) => line.getBBox().height > 0)))
})

consoleTest('the table is paged and filtered', async ({ page, broker }) => {
  const paths = Array.from({ length: 25 }, (_, i) => `/bus/room ${i + 10}+`)
  for (const path of paths) await broker.post(path, 'x')
  await open(page, broker.url, `#key=${KEY}`)
  await shows(page, PATHS, ...paths.slice(0, 20))
  await press(page, 'Next')
  await shows(page, PATHS, ...paths.slice(20), '/sub/news')
  assert.equal(await page.getByRole('button', { name: 'Next' }).isDisabled(), true)
  await press(page, 'Previous')
  await shows(page, PATHS, ...paths.slice(0, 20))

  await press(page, 'Next')
  await page.getByRole('searchbox').fill('bus/room 1')
  await shows(page, PATHS, ...paths.slice(0, 10))
  await page.getByRole('searchbox').fill('/none')
  await page.getByText('Nothing starts with /none').waitFor()
})

consoleTest('the filter takes a topic, or its path on any route', async ({ page, broker }) => {
  for (const path of ['/pub/checkout', '/bus/checkers', '/push/jobs']) await broker.post(path, 'x')
  await open(page, broker.url, `#key=${KEY}`)
  const found = {
    checkout: ['/sub/checkout'],
    '/push/jobs': ['/pull/jobs'],
    '/pub/checkout': ['/sub/checkout'],
    ' check ': ['/bus/checkers', '/sub/checkout'],
    ' /sub/news ': ['/sub/news'],
    '/jobs': ['/pull/jobs'],
    '/bu': ['/bus/checkers'],
  }
  for (const [filter, paths] of Object.entries(found)) {
    await page.getByRole('searchbox').fill(filter)
    await shows(page, PATHS, ...paths)
  }
})

consoleTest('a filter that matches on several routes is paged across them', async ({ page, broker }) => {
  const topics = Array.from({ length: 20 }, (_, i) => `room/${i + 10}`)
  for (const path of [...topics.map((topic) => `/bus/${topic}`), '/pub/room']) await broker.post(path, 'x')
  await open(page, broker.url, `#key=${KEY}`)
  await page.getByRole('searchbox').fill('room')
  await shows(page, '#topics:not([aria-busy]) tbody th', ...topics.map((topic) => `/bus/${topic}`))
  await press(page, 'Next')
  await shows(page, PATHS, '/sub/room')
})
