import { columnShows, connect, consoleTest, KEY, MARKUP, open, press, shows, turnTo } from './console.mjs'

consoleTest('the page joins, updates its body, leaves, and sees others do so', async ({ t, page, broker }) => {
  const body = page.getByLabel('What watchers see')
  await open(page, broker.url, `#key=${KEY}`)
  await turnTo(page, 'Presence')
  await page.getByText('No members on room or below it.').waitFor()
  await press(page, 'Join')
  await columnShows(page, 'members', 2, 'Here and typing')
  await body.fill(MARKUP)
  await columnShows(page, 'members', 2, MARKUP)
  await body.fill('x'.repeat(5000))
  await page.locator('#join-result.error').getByText('4096').waitFor()

  const other = connect(t, broker.url).join('room/2', 'other')
  await shows(page, '#members-state, #member-count', '2 live', '2')
  await press(page, 'Leave')
  await columnShows(page, 'members', 1, 'room/2')
  other.leave()
  await columnShows(page, 'members', 1)
})
