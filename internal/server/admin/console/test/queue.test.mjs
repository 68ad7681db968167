import assert from 'node:assert/strict'
import { until } from '../../../../../js/test/support/wait.mjs'
import { consoleTest, KEY, MARKUP, open, press, shows, subscriptionIs } from './console.mjs'

const HELD = '#subscriptions .job:not([hidden])'

async function addQueue(page, endpoint) {
  await page.getByLabel('Endpoint to subscribe to').fill(endpoint)
  await press(page, 'Subscribe')
  await subscriptionIs(page, endpoint, 'idle')
}

async function take(page, body) {
  await press(page, 'Take a job')
  await shows(page, HELD, body)
}

/** Waits until the broker has one queue, with so many jobs waiting and taken. */
function queueHas(broker, waiting, taken) {
  return until(async () => {
    const response = await fetch(`${broker.url}/admin/topics?prefix=/pull/`, { headers: { Authorization: `Bearer ${KEY}` } })
    const [row] = (await response.json()).topics
    return row?.path === '/pull/jobs' && row.messages === waiting && row.taken === taken
  })
}

for (const endpoint of ['/pull/jobs', '/pull%2Fjobs?ack=0&prefetch=500']) {
  consoleTest(`${endpoint} takes one job at a time, when asked`, async ({ page, broker }) => {
    for (const body of [MARKUP, 'second', 'third']) await broker.post('/push/jobs', body)
    await open(page, broker.url)
    await addQueue(page, endpoint)
    await queueHas(broker, 3, 0)
    await take(page, MARKUP)
    await queueHas(broker, 2, 1)
    await press(page, 'Mark done')
    await queueHas(broker, 2, 0)
    await take(page, 'second')
    await shows(page, '#feed .body', 'second', MARKUP)
    assert.equal(await page.evaluate(() => document.activeElement.textContent), 'Give back')
  })
}

consoleTest('it waits for a job until told to stop', async ({ page, broker }) => {
  await open(page, broker.url)
  await addQueue(page, '/pull/jobs')
  await press(page, 'Take a job')
  await broker.post('/push/jobs', 'late')
  await shows(page, HELD, 'late')
  await press(page, 'Mark done')
  await press(page, 'Take a job')
  await press(page, 'Stop waiting')
  await broker.post('/push/jobs', 'left')
  await queueHas(broker, 1, 0)
  await shows(page, '#feed .body', 'late')
})

consoleTest('a job that is marked dead moves to the dead queue', async ({ page, broker }) => {
  await broker.post('/push/jobs', 'doomed')
  await open(page, broker.url, `#key=${KEY}`)
  await addQueue(page, '/pull/jobs')
  await take(page, 'doomed')
  await press(page, 'Mark dead')
  await press(page, 'Jobs of /pull/jobs/dead')
  await shows(page, '#jobs td.code', 'doomed', 'marked dead in the console')
})

const waysToLetGo = {
  'the button': (page) => press(page, 'Give back'),
  'the switch': async (page) => {
    await page.getByRole('switch').uncheck()
    await shows(page, '#link-state', 'Switched off')
    await page.getByRole('switch').check()
  },
  'a new token': (page) => page.locator('#token-form').evaluate((form) => form.requestSubmit()),
  unsubscribing: async (page) => {
    await press(page, 'Unsubscribe from /pull/jobs')
    await addQueue(page, '/pull/jobs')
  },
  'a reload': async (page) => {
    await page.reload()
    await addQueue(page, '/pull/jobs')
  },
}

for (const [name, letGo] of Object.entries(waysToLetGo)) {
  consoleTest(`a job that is given back by ${name} has not failed`, async ({ page, broker }) => {
    await broker.post('/push/jobs', 'precious')
    await open(page, broker.url)
    await addQueue(page, '/pull/jobs')
    for (let tries = 0; tries < 6; tries++) {
      await take(page, 'precious')
      await letGo(page)
      await queueHas(broker, 1, 0)
    }
  })
}
