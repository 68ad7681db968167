import assert from 'node:assert/strict'
import { sign } from '../../../../../js/test/support/tokens.mjs'
import { consoleTest, KEY, openUnlocked, press, shows, turnTo, useToken } from './console.mjs'

const LONG = 'w'.repeat(200)

function overflowing(page) {
  return page.locator('body *').evaluateAll((elements) =>
    elements.filter((element) => element.getBoundingClientRect().right > innerWidth).map((element) => element.outerHTML.slice(0, 80)),
  )
}

for (const width of [320, 900]) {
  consoleTest(
    `no tab is wider than a screen of ${width} pixels, even with long names`,
    async ({ page, broker }) => {
      const token = await sign({ sub: LONG, allow: ['/pub', '/sub', '/push', '/set', '/get', '/join', '/who', '/call'] })
      const fits = async (selector, text = LONG) => {
        await page.locator(selector).getByText(text).first().waitFor()
        assert.deepEqual(await overflowing(page), [])
      }
      await openUnlocked(page, broker.url, 'Overview')
      await fits('#token-form', 'needs a token')
      await useToken(page, token)
      await shows(page, '#subscriptions .badge', 'live')
      for (const route of ['/pub/news', '/push', '/set/dash']) await broker.post(`${route}/${LONG}`, LONG, { Authorization: `Bearer ${token}` })
      await broker.post('/admin/revocations', JSON.stringify({ jti: LONG, topics: [LONG] }), { Authorization: `Bearer ${KEY}` })
      await fits('#feed')
      await fits('#topics')

      await turnTo(page, 'Values')
      await fits('#values')
      await turnTo(page, 'Presence')
      await press(page, 'Join')
      await fits('#members')
      await turnTo(page, 'Calls')
      await page.getByRole('textbox', { name: 'Queue' }).fill(`ai/${LONG}`)
      await press(page, 'Call')
      await fits('#answers')

      await turnTo(page, 'Queues')
      await press(page, `Jobs of ${LONG}`)
      await fits('#jobs tbody')
      await press(page, `Empty ${LONG}`)
      await fits('#confirm')
      await press(page, 'Cancel')
      await turnTo(page, 'Connections')
      await fits('#connections')
      await turnTo(page, 'Nodes')
      await fits('#nodes', 'ready')
      await turnTo(page, 'Logs')
      await fits('#logs', '(default)')
      await turnTo(page, 'Revocations')
      await fits('#revocations')
    },
    { guarded: true, viewport: { width, height: 640 }, colorScheme: 'dark' },
  )
}
