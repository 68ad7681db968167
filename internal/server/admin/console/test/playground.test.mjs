import assert from 'node:assert/strict'
import { startBroker } from '../../../../../js/test/support/broker.mjs'
import { startProxy } from '../../../../../js/test/support/proxy.mjs'
import { until } from '../../../../../js/test/support/wait.mjs'
import { consoleTest, focused, KEY, MARKUP, open, press, shows, subscriptionIs, useToken } from './console.mjs'

const BODIES = '#feed .body'
const REPLAYED = '#feed li:has(.badge:text-is("replayed")) .body'

async function send(page, endpoint, body) {
  await page.getByLabel('To', { exact: true }).fill(endpoint)
  await page.getByLabel('Body').fill(body)
  await page.getByRole('button', { name: /^Send/ }).click()
  await until(async () => (await page.locator('#send-result').textContent()) !== 'Waiting for the broker…')
}

async function subscribe(page, endpoint, state = 'live') {
  await page.getByLabel('Endpoint to subscribe to').fill(endpoint)
  await press(page, 'Subscribe')
  await subscriptionIs(page, endpoint, state)
}

consoleTest('the tour shows delivery, replay and a real loss, under a path prefix', async ({ t, page, broker }) => {
  const proxy = await startProxy(t, broker.url, { prefix: '/some/prefix' })
  const step = '#tour [aria-current] b'
  await open(page, proxy.url, `#key=${KEY}`)
  await shows(page, step, 'Send a message')
  await send(page, '/pub/news/eu', 'one')
  await shows(page, step, 'Switch off, send more')

  await page.getByRole('switch').uncheck()
  await shows(page, '#connection-count', '0')
  await send(page, '/pub/news/eu', 'two')
  await send(page, '/pub/news/us', 'three')
  await shows(page, step, 'Switch back on')
  await shows(page, BODIES, 'one')

  await page.getByRole('switch').check()
  await subscriptionIs(page, '/sub/news', 'live')
  await send(page, '/pub/news', 'four')
  await shows(page, BODIES, 'four', 'three', 'two', 'one')
  await shows(page, REPLAYED, 'three', 'two')
  await shows(page, step, 'See a loss')

  await press(page, 'Resume from a foreign id')
  await shows(page, '#feed [data-tone=bad] b', 'Lost on /sub/news (reset).')
  await shows(page, '#feed-tally', '8 received · 1 loss')
  await shows(page, '#losses', '1')
  await shows(page, step)
})

consoleTest(
  'over HTTPS, a message that expires while the switch is off is reported as lost',
  async ({ t, page }) => {
    const broker = await startBroker(t, '-l', 'https://127.0.0.1:0', '--retain', '1ms', '--admin-key', KEY)
    const [, url] = await until(() => /available at (https\S+)/.exec(broker.output))
    await open(page, url)
    await page.getByRole('switch').uncheck()
    await send(page, '/pub/news', 'gone')
    await page.getByLabel('Admin key').fill(KEY)
    await press(page, 'Unlock')
    await shows(page, '#window-messages', '0')
    await page.getByRole('switch').check()
    await shows(page, '#feed [data-tone=bad] b', 'Lost on /sub/news (expired).')
  },
  { ignoreHTTPSErrors: true },
)

consoleTest('each pattern arrives with its topic, id and time, until it is unsubscribed', async ({ page, broker }) => {
  await open(page, broker.url)
  await subscribe(page, '/bus/lobby')
  await subscribe(page, '/pull/jobs', 'idle')
  await press(page, 'Take a job')
  await send(page, '/bus/lobby', 'own')
  await send(page, '/push/jobs', 'job')
  await shows(page, BODIES, 'job', 'own')

  await press(page, 'Unsubscribe from /bus/lobby')
  await broker.post('/bus/lobby', 'unheard')
  const before = Date.now()
  const id = await broker.post('/pub/news/eu', 'marker')
  const after = Date.now()
  await shows(page, BODIES, 'marker', 'job', 'own')
  await shows(page, '#feed .topic', 'news/eu', 'jobs', 'lobby')
  await shows(page, '#feed li:first-child .id', id)
  const time = Date.parse(await page.locator('#feed time').first().getAttribute('datetime'))
  assert.ok(before <= time && time <= after, `${time} is not between ${before} and ${after}`)
  await shows(page, REPLAYED)
})

consoleTest('markup stays text, and a topic is the same by socket and by POST', async ({ page, broker }) => {
  const topic = `../${MARKUP}/./100%2F?#\\é/..`
  const spelling = topic.replace(/[%?#]/g, encodeURIComponent)
  await open(page, broker.url)
  await subscribe(page, `/sub/${spelling}?last=1`)
  await send(page, `/pub/${spelling}`, MARKUP)
  await shows(page, BODIES, MARKUP)
  await page.getByRole('switch').uncheck()
  await send(page, `/pub/${spelling}?key=k#end`, '</code><script>alert(1)</script>')
  await page.getByRole('switch').check()
  await shows(page, BODIES, '</code><script>alert(1)</script>', MARKUP)
  await shows(page, '#feed .topic', topic, topic)
  assert.equal(await page.locator('main img, main script').count(), 0)
})

consoleTest(
  'a bad endpoint is explained where it was typed',
  async ({ page, broker }) => {
    await open(page, broker.url)
    await subscribe(page, '/pub/news', 'bad_request')
    await subscribe(page, `/sub/${'x'.repeat(2000)}`, 'bad_request')
    await send(page, '/sub/news', 'by socket')
    assert.match(await page.locator('#send-result.error').textContent(), /expected .*pub/)
    await page.getByRole('switch').uncheck()
    await send(page, '/sub/news', 'by POST')
    assert.match(await page.locator('#send-result.error').textContent(), /^not_found: /)
  },
  { failingRequests: true },
)

consoleTest('the token goes to the broker on the socket and with a POST', async ({ page, broker }) => {
  const frames = []
  page.on('websocket', (socket) => socket.on('framesent', ({ payload }) => frames.push(payload)))
  await open(page, broker.url)
  await useToken(page, 'a.b.c')
  await until(() => frames.some((frame) => /^\/multi\/auth\?.*\r\na\.b\.c$/.test(frame)))
  await page.getByRole('switch').uncheck()
  const [posted] = await Promise.all([page.waitForRequest('**/pub/news'), send(page, '/pub/news', 'x')])
  assert.equal(posted.headers().authorization, 'Bearer a.b.c')
})

consoleTest('a paused list stands still and misses nothing', async ({ page, broker }) => {
  await open(page, broker.url)
  await press(page, 'Pause')
  await broker.post('/pub/news', '')
  await broker.post('/pub/news', new Uint8Array([0, 15, 255]))
  await shows(page, '#feed-tally', '2 received')
  await shows(page, BODIES)
  await press(page, 'Pause')
  await shows(page, BODIES, '00 0f ff', '')
  await shows(page, '#feed .badge', 'binary, 3 B', 'empty')
  await press(page, 'Clear')
  await page.getByText('No messages yet').waitFor()
})

consoleTest('the playground works by keyboard, with the focus in sight', async ({ page, broker }) => {
  await open(page, broker.url)
  const tabTo = async (id) => {
    for (let presses = 0; presses < 20; presses++) {
      await page.keyboard.press('Tab')
      const focus = await page.evaluate(() => [document.activeElement.id, getComputedStyle(document.activeElement).outlineStyle])
      assert.equal(focus[1], 'solid', `#${focus[0]} has no outline`)
      if (focus[0] === id) return
    }
    assert.fail(`Tab does not reach #${id}`)
  }
  await tabTo('link-switch')
  await page.keyboard.press('Space')
  await tabTo('send')
  await page.keyboard.press('Enter')
  await page.getByText('Posted as').waitFor()
  await tabTo('resume-foreign')
  await page.keyboard.press('Enter')
  await shows(page, REPLAYED, 'Hello, World')
  await tabTo('key')
  await page.keyboard.type(`${KEY}\n`)
  await shows(page, '#monitor-state', 'Live')
  assert.equal(await focused(page), 'monitor-title')
  await tabTo('overview-tab')
  for (const [key, tab] of [['ArrowRight', 'queues'], ['End', 'revocations'], ['ArrowRight', 'overview'], ['ArrowLeft', 'revocations']]) {
    await page.keyboard.press(key)
    assert.equal(await focused(page), `${tab}-tab`)
    assert.equal(await page.locator('#monitor').getByRole('tabpanel').getAttribute('id'), `${tab}-panel`)
  }
  await tabTo('revoke-name')
})

consoleTest('a backlog can be asked for on a path that is subscribed already', async ({ page, broker }) => {
  await broker.post('/pub/news', 'early')
  await open(page, broker.url)
  await subscribe(page, '/sub/news?last=10')
  await broker.post('/pub/news', 'late')
  await shows(page, BODIES, 'late', 'early')
  await shows(page, '#subscriptions li > code', '/sub/news?last=10')
})

const waysToStartWhileOff = {
  '/sub/other': (page) => subscribe(page, '/sub/other', 'waiting'),
  '/sub/news': (page) => useToken(page, 'a.b.c'),
}

for (const [endpoint, start] of Object.entries(waysToStartWhileOff)) {
  consoleTest(`${endpoint}, started while the switch is off, says that it may have missed messages`, async ({ page, broker }) => {
    await open(page, broker.url)
    await page.getByRole('switch').uncheck()
    await start(page)
    await send(page, endpoint.replace('sub', 'pub'), 'missed')
    await page.getByRole('switch').check()
    await shows(page, '#feed .notice[data-tone=warn] b', `${endpoint} starts only now.`)
    await page.locator('#feed-gap').getByText(endpoint).waitFor()
  })
}

consoleTest('a send to a broker that hangs does not show the success before it', async ({ t, page, broker }) => {
  const proxy = await startProxy(t, broker.url)
  await open(page, proxy.url)
  await send(page, '/pub/news', 'one')
  proxy.stall()
  await press(page, 'Send')
  assert.equal(await page.textContent('#send-result'), 'Waiting for the broker…')
  proxy.resume()
  await shows(page, BODIES, 'one', 'one')
  await shows(page, '#send-result', `Sent as ${await page.textContent('#feed .id')}`)
})
