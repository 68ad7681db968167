import assert from 'node:assert/strict'
import { sign } from '../../../../../js/test/support/tokens.mjs'
import { until } from '../../../../../js/test/support/wait.mjs'
import { columnShows, connect, consoleTest, focused, MARKUP, openUnlocked, press, shows } from './console.mjs'

const allow = ['/pub', '/sub']
const post = (broker, path, token) => broker.post(path, 'x', { Authorization: `Bearer ${token}` })

consoleTest('connections are paged and filtered', async ({ t, page, broker }) => {
  const paths = ['a', 'b', 'c', 'd', 'e', 'f'].map((name) => `/sub/room/${name}`)
  const clients = Array.from({ length: 21 }, () => connect(t, broker.url))
  for (const path of paths) clients[0].subscribe(path, () => {})
  await openUnlocked(page, broker.url, 'Connections')
  await columnShows(page, 'connections', 3, ...Array(20).fill('multi'))
  await press(page, 'Next')
  await columnShows(page, 'connections', 3, 'multi', 'multi')
  await page.getByLabel('Filter by subscription').fill('sub/room ')
  await columnShows(page, 'connections', 5, [...paths.slice(0, 4), 'and 2 more'].join('\n'))
  await page.getByLabel('Filter by user').fill('nobody')
  await page.getByText('No connection matches.').waitFor()
})

consoleTest(
  'a connected user is revoked after a confirmation, and the revocation is lifted',
  async ({ t, page, broker }) => {
    const token = await sign({ sub: MARKUP, allow })
    const user = connect(t, broker.url, token)
    await openUnlocked(page, broker.url, 'Connections')
    await press(page, `Revoke ${MARKUP}…`)
    await page.getByText('Nothing is revoked.').waitFor()
    await page.keyboard.press('Enter')
    await page.getByText('their connections are closed at once').waitFor()
    await press(page, 'Cancel')
    await post(broker, '/pub/news', token)

    await press(page, 'Revoke…')
    await press(page, 'Revoke tokens')
    await until(() => user.state === 'closed')
    await shows(page, '#revocations tbody code', `user ${MARKUP}`, '(everything)')
    await assert.rejects(post(broker, '/pub/news', token), /revoked/)

    await press(page, `Lift the revocation of user ${MARKUP}`)
    await press(page, 'Lift revocation')
    await page.getByText('Nothing is revoked.').waitFor()
    assert.equal(await focused(page), 'revocations')
    await until(() => post(broker, '/pub/news', token).catch(() => false))
  },
  { guarded: true },
)

consoleTest(
  'one token loses some topics for a while, and a mistake is explained',
  async ({ page, broker }) => {
    const token = await sign({ jti: 'j1', allow })
    const revoke = async (topics) => {
      await page.getByLabel('Only these topics').fill(topics)
      await press(page, 'Revoke…')
      await press(page, 'Revoke tokens')
    }
    await openUnlocked(page, broker.url, 'Revocations')
    await page.getByLabel('By', { exact: true }).selectOption('jti')
    await page.getByLabel('User or token id').fill('j1')
    await page.getByLabel('Forget it after').fill('2')
    await revoke('x'.repeat(2000))
    await page.locator('#revoke-result.error').getByText('bad_request').waitFor()

    await revoke(' room/1 \n\nroom/2\n')
    await shows(page, '#revoke-result', 'Revoked jti j1')
    await shows(page, '#revocations [data-title=Topics], #revocations [data-title=Lasts]', 'room/1\nroom/2', '2 h')
    await assert.rejects(post(broker, '/pub/room/1', token), /forbidden/)
    await post(broker, '/pub/room/3', token)
  },
  { guarded: true, failingRequests: true },
)
