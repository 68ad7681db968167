import assert from 'node:assert/strict'
import { startBroker } from '../../js/test/support/broker.mjs'
import { browserTest } from '../../js/test/support/browser.mjs'
import { startProxy } from '../../js/test/support/proxy.mjs'
import { startGuardedBroker } from '../../js/test/support/tokens.mjs'
import { until } from '../../js/test/support/wait.mjs'
import { openPage } from '../test/programs.mjs'

const field = (page) => page.getByRole('textbox', { name: 'Message' })
const texts = (page) => page.locator('#messages .text').allTextContents()
const line = (page, text) => page.locator('#messages').getByText(text, { exact: true })
const stateIs = (page, text) => page.locator('#state').getByText(text).waitFor()
const numbers = (from, to) => Array.from({ length: to - from }, (_, i) => `${from + i}`)

async function say(page, author, text) {
  await page.getByLabel('Name').fill(author)
  await field(page).fill(text)
  await page.keyboard.press('Enter')
}

function postAll(broker, bodies) {
  return broker.post('/multi', JSON.stringify(bodies.map((body) => ({ to: '/bus/chat', body }))))
}

function isInView(page, text) {
  return line(page, text).evaluate((element) => {
    const [{ top }, frame] = [element, document.querySelector('#scroller')].map((each) => each.getBoundingClientRect())
    return top >= frame.top && top < frame.bottom
  })
}

browserTest('a latecomer gets the history, and both see one conversation and each other', async (t, first) => {
  const broker = await startBroker(t, '--linger', '100ms')
  await openPage(t, first, 'chat', broker.url)
  await say(first, 'early', 'Anyone here?')
  await line(first, 'Anyone here?').waitFor()
  const second = await first.context().newPage()
  await openPage(t, second, 'chat', broker.url)
  await say(second, 'late', '<b>Yes</b>')

  for (const page of [first, second]) {
    await line(page, '<b>Yes</b>').waitFor()
    assert.deepEqual(await page.locator('#messages :is(.author, .text)').allTextContents(), ['early', 'Anyone here?', 'late', '<b>Yes</b>'])
    await page.getByText('Online: early, late').waitFor()
  }
  await field(second).fill('One mo')
  await first.getByText('Typing: late', { exact: true }).waitFor()
  await second.close()
  await first.getByText('Online: early', { exact: true }).waitFor()
})

browserTest('opened before the broker, it says so, and keeps what is typed through a reload', async (t, page) => {
  const broker = await startBroker(t)
  const proxy = await startProxy(t, broker.url)
  proxy.refusing = true
  await openPage(t, page, 'chat', proxy.url)
  await stateIs(page, 'Cannot reach the broker')
  await say(page, 'Ada', 'sent early')
  await field(page).fill('a draft')
  await page.reload()
  await stateIs(page, 'Cannot reach the broker')
  await page.locator('#outbox').getByText('sent early').waitFor()
  assert.deepEqual([await page.getByLabel('Name').inputValue(), await field(page).inputValue()], ['Ada', 'a draft'])

  proxy.refusing = false
  await stateIs(page, /^Connected$/)
  await page.locator('#outbox li').waitFor({ state: 'detached' })
  await line(page, 'sent early').waitFor()
  assert.deepEqual(await texts(page), ['sent early'])

  proxy.refusing = true
  proxy.cut()
  await stateIs(page, 'Cannot reach the broker')
  assert.equal(await page.textContent('#online'), '')
})

browserTest('a broker that needs a token is never shown as connected, and the message stays', async (t, page) => {
  const broker = await startGuardedBroker(t)
  const proxy = await startProxy(t, broker.url)
  await page.addInitScript(() => {
    const note = () => (globalThis.wasConnected ||= document.querySelector('#state')?.textContent === 'Connected')
    new MutationObserver(note).observe(document, { childList: true, subtree: true })
  })
  await openPage(t, page, 'chat', proxy.url)
  await stateIs(page, 'needs a token')
  await say(page, 'Ada', 'precious')
  await page.locator('#outbox li', { hasText: 'precious' }).getByText('Not sent').waitFor()
  assert.equal(await page.evaluate(() => globalThis.wasConnected), false)

  proxy.target = (await startBroker(t)).url
  proxy.cut()
  await page.reload()
  await line(page, 'precious').waitFor()
})

browserTest('a message that is refused can be taken back into the field', async (t, page) => {
  const broker = await startBroker(t, '--max-message', '1KiB')
  const long = 'x'.repeat(1500)
  await openPage(t, page, 'chat', broker.url)
  await say(page, 'Ada', long)
  await page.getByRole('button', { name: 'Edit' }).click()
  assert.equal(await field(page).inputValue(), long)
  assert.equal(await page.locator('#outbox li').count(), 0)
})

browserTest('whatever other programs send is shown', async (t, page) => {
  const broker = await startBroker(t)
  const bodies = ['plain <i>text</i>', 'null', '42', '{"text":{"a":1}}']
  await openPage(t, page, 'chat', broker.url)
  await stateIs(page, /^Connected$/)
  await postAll(broker, bodies)
  await broker.post('/bus/chat', new Uint8Array([255, 0]))
  await line(page, '(2 bytes)').waitFor()
  assert.deepEqual(await texts(page), [...bodies, '(2 bytes)'])
})

browserTest('it follows new messages, unless the reader has scrolled up', async (t, page) => {
  const broker = await startBroker(t)
  await postAll(broker, numbers(0, 45))
  await openPage(t, page, 'chat', broker.url)
  await until(() => isInView(page, '44'))
  await page.setViewportSize({ width: 360, height: 400 })
  await until(() => isInView(page, '44'))
  await line(page, '5').scrollIntoViewIfNeeded()
  await broker.post('/bus/chat', 'news')
  await line(page, 'news').waitFor()
  assert.deepEqual([await isInView(page, '5'), await isInView(page, 'news')], [true, false])

  await page.getByRole('button', { name: 'New messages' }).click()
  await postAll(broker, numbers(100, 1200))
  await until(() => isInView(page, '1199'))
  assert.deepEqual(await texts(page), numbers(200, 1200))
})

browserTest('it scrolls back through history without a jump, a gap or a repeat', async (t, page) => {
  const broker = await startBroker(t)
  await postAll(broker, numbers(0, 120))
  await openPage(t, page, 'chat', broker.url)
  await stateIs(page, /^Connected$/)
  const scrollToTop = () => page.locator('#scroller').evaluate((scroller) => scroller.scrollTo(0, 0))

  await page.route('**/bus/chat?*', (route) => route.abort(), { times: 1 })
  await scrollToTop()
  await page.getByText('Cannot load earlier messages').waitFor()
  await page.getByRole('button', { name: 'Earlier messages' }).click()
  await line(page, '20').waitFor()
  assert.deepEqual(await texts(page), numbers(20, 120))
  assert.ok(await isInView(page, '70'), 'the line that was at the top has moved out of view')

  await scrollToTop()
  await page.getByText('The broker holds no earlier messages.').waitFor()
  assert.deepEqual(await texts(page), numbers(0, 120))
})
