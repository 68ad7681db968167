import assert from 'node:assert/strict'
import { mint } from '../../../../../js/test/support/tokens.mjs'
import { consoleTest, focused, press, shows, subscriptionIs, turnTo, useToken } from './console.mjs'

async function assertPromptInView(page) {
  const { y, height } = await page.getByLabel('Access token').boundingBox()
  assert.ok(y >= 0 && y + height <= page.viewportSize().height, `the field is at ${y}`)
}

consoleTest(
  'a missing or refused token is asked for in view, and a good one connects',
  async ({ page, broker }) => {
    const token = await mint('--allow', '/sub/news')
    await page.goto(broker.url)
    await page.getByText('The broker needs a token.').waitFor()
    assert.notEqual(await page.textContent('#link-state'), 'Connected')
    await press(page, 'Token') // dismisses the prompt
    await press(page, 'Send')
    await shows(page, '#send-result', 'The broker needs a token for this.')
    await assertPromptInView(page)
    assert.equal(await focused(page), 'token')

    await useToken(page, `${token}A`)
    await shows(page, '#link-state', 'Refused')
    await page.locator('#token-reason').getByText('The broker refused the token: ').waitFor()
    assert.equal(await focused(page), 'token')
    await press(page, 'Send')
    await shows(page, '#send-result', 'The broker refused the token.')
    await assertPromptInView(page)

    await useToken(page, token)
    await shows(page, '#link-state', 'Connected')
    await subscriptionIs(page, '/sub/news', 'live')
    assert.equal(await page.getByLabel('Access token').isVisible(), false)
  },
  { guarded: true, viewport: { width: 375, height: 600 } },
)

consoleTest(
  'each tab says what the token does not grant, and starts again with one that does',
  async ({ page, broker }) => {
    await page.goto(broker.url)
    await page.getByText('The broker needs a token.').waitFor()
    await useToken(page, await mint('--allow', '/sub/news'))
    await turnTo(page, 'Values')
    await shows(page, '#values-state', 'refused')
    assert.match(await page.textContent('#values .banner'), /\/get\/dash/)
    await turnTo(page, 'Presence')
    await press(page, 'Join')
    await page.locator('#join-result.error').getByText('/join/room/1').waitFor()
    await shows(page, '#join', 'Join')
    await turnTo(page, 'Calls')
    await press(page, 'Start worker')
    await press(page, 'Call')
    await shows(page, '#calls-panel .badge', 'refused', 'error')

    await useToken(page, await mint('--allow', '/get', '--allow', '/who'))
    await shows(page, '#values-state, #members-state, #worker-state', '0 live', '0 live', 'stopped')
  },
  { guarded: true },
)
