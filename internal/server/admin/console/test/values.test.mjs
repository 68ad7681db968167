import assert from 'node:assert/strict'
import { columnShows, connect, consoleTest, focused, KEY, MARKUP, open, press, shows, turnTo } from './console.mjs'

async function set(page, topic, body) {
  await page.locator('#set-topic').fill(topic)
  await page.locator('#set-body').fill(body)
  await press(page, 'Set')
  await page.getByText('Set as').waitFor()
}

consoleTest('values are set, watched, counted and deleted, whatever their names', async ({ page, broker }) => {
  const topic = `dash/../${MARKUP}?100%#`
  await broker.post('/set/dash/old', new Uint8Array([255]))
  await open(page, broker.url, `#key=${KEY}`)
  await turnTo(page, 'Values')
  await set(page, topic, MARKUP)
  await shows(page, '#values tbody code', topic, MARKUP, 'dash/old', 'ff (binary, 1 B)')
  await shows(page, '#value-count', '2')

  await press(page, `Delete ${topic}`)
  await press(page, 'Delete value')
  await columnShows(page, 'values', 1, 'dash/old')
  assert.equal(await focused(page), 'values')

  await page.getByLabel('Expires after').fill('1')
  await set(page, 'elsewhere', 'brief')
  await page.getByText('No values on elsewhere or below it.').waitFor()
  await shows(page, '#value-count', '1')
})

consoleTest('the values are paged in order, and marked as old while the switch is off', async ({ t, page, broker }) => {
  const topics = Array.from({ length: 25 }, (_, i) => `dash/${i + 10}`)
  const other = connect(t, broker.url)
  await Promise.all(topics.toReversed().map((topic) => other.set(topic, 'x')))
  await open(page, broker.url)
  await turnTo(page, 'Values')
  await columnShows(page, 'values', 1, ...topics.slice(0, 20))
  await press(page, 'Next')
  await columnShows(page, 'values', 1, ...topics.slice(20))

  await page.getByRole('switch').uncheck()
  await page.locator('#values').getByText('may be out of date').waitFor()
  await set(page, 'dash/new', 'by POST')
  await press(page, 'Delete dash/34')
  await press(page, 'Delete value')
  await page.getByText('Deleted dash/34').waitFor()
  await columnShows(page, 'values', 1, ...topics.slice(20))
  await page.getByRole('switch').check()
  await columnShows(page, 'values', 1, ...topics.slice(20, 24), 'dash/new')
  await shows(page, '#values-state', '25 live')
})
