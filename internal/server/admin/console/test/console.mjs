// Opens the console of a real broker, and fails a test in which the page complains.
import assert from 'node:assert/strict'
import WebSocket from 'ws'
import { Hermod } from '../../../../../js/client.mjs'
import { startBroker } from '../../../../../js/test/support/broker.mjs'
import { browserTest } from '../../../../../js/test/support/browser.mjs'
import { startGuardedBroker } from '../../../../../js/test/support/tokens.mjs'
import { until } from '../../../../../js/test/support/wait.mjs'

export const KEY = 'the-key-of-the-admin'
export const MARKUP = '<img src=x onerror=alert(1)><b>&amp;'

/** What Chromium itself logs for a request that fails. */
const NETWORK_FAILURE = /^(Failed to load resource|WebSocket connection to)/

/** What the client logs when a job is failed on purpose. */
const FAILED_JOB = /^Hermod: a callback failed.*marked dead/

/**
 * With `failingRequests`, the test expects some requests to fail; nothing else may be logged.
 * The broker gets the `flags`, and wants tokens if it is `guarded`.
 */
export function consoleTest(name, body, { failingRequests = false, guarded = false, flags = [], ...contextOptions } = {}) {
  const withConsole = async (t, page) => {
    const complaints = []
    page.on('console', (entry) => {
      const expected = FAILED_JOB.test(entry.text()) || (failingRequests && NETWORK_FAILURE.test(entry.text()))
      if (entry.type() === 'error' && !expected) complaints.push(entry.text())
    })
    await page.addInitScript(() => {
      addEventListener('securitypolicyviolation', (event) => console.error(`violates ${event.violatedDirective}`))
    })
    await body({ t, page, broker: await (guarded ? startGuardedBroker : startBroker)(t, '--admin-key', KEY, ...flags) })
    assert.deepEqual(complaints, [])
  }
  browserTest(name, withConsole, contextOptions)
}

export async function open(page, url, fragment = '') {
  await page.goto(`${url}/${fragment}`)
  await subscriptionIs(page, '/sub/news', 'live')
}

export function subscriptionIs(page, endpoint, state) {
  const row = page.locator('#subscriptions li', { has: page.getByText(endpoint, { exact: true }) })
  return row.getByText(state, { exact: true }).waitFor()
}

export function press(page, name) {
  return page.getByRole('button', { name, exact: true }).click()
}

/** Waits until the elements that match selector have exactly these texts. */
export async function shows(page, selector, ...texts) {
  let seen
  const matches = async () => {
    seen = await page.locator(selector).allTextContents()
    return JSON.stringify(seen) === JSON.stringify(texts)
  }
  await until(matches).catch(() => {}) // the assertion says more than the time-out
  assert.deepEqual(seen, texts)
}

/** Waits until a column of the table in the card with this id has exactly these texts. The first column is 1. */
export function columnShows(page, id, column, ...texts) {
  return shows(page, `#${id} tbody tr > :nth-child(${column})`, ...texts)
}

/** By key, since a list above that grows could move the tab away between the two halves of a click. */
export function turnTo(page, name) {
  return page.getByRole('tab', { name }).press('Enter')
}

/** Opens the page with the admin key, on a tab of the Broker section. */
export async function openUnlocked(page, url, tab) {
  await page.goto(`${url}/#key=${KEY}`)
  await page.locator('#subscriptions .badge:not([data-tone=plain])').waitFor() // by then, any prompt for a token has moved the page down
  await turnTo(page, tab)
}

export async function useToken(page, token) {
  if (await page.getByLabel('Access token').isHidden()) await press(page, 'Token')
  await page.getByLabel('Access token').fill(token)
  await press(page, 'Use token')
}

/** The id of the element that has the focus, or else its tag. */
export function focused(page) {
  return page.evaluate(() => document.activeElement.id || document.activeElement.localName)
}

/** Another client of the broker, until the test t ends. */
export function connect(t, url, token) {
  const client = new Hermod(url, { WebSocket, token })
  client.on('error', () => {}) // the broker may be stopped first
  t.after(() => client.close())
  return client
}
