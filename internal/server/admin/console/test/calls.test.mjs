import assert from 'node:assert/strict'
import { once } from 'node:events'
import { until } from '../../../../../js/test/support/wait.mjs'
import { connect, consoleTest, focused, MARKUP, open, press, shows, turnTo } from './console.mjs'

const ANSWER = '#answers li:first-child :is(.badge, .stream, .outcome)'

async function call(page, queue, body) {
  await turnTo(page, 'Calls')
  await page.getByRole('textbox', { name: 'Queue' }).fill(queue)
  await page.getByLabel('Request').fill(body)
  await press(page, 'Call')
}

/** Starts a worker whose jobs the test answers. The returned function waits for the next job. */
function startWorker(t, broker, queue) {
  const jobs = []
  connect(t, broker.url).work(queue, (_, job) => new Promise((resolve, reject) => jobs.push({ ...job, resolve, reject })))
  return () => until(() => jobs.shift())
}

consoleTest('a call waits for the page’s own worker, which answers it', async ({ page, broker }) => {
  await open(page, broker.url)
  await call(page, 'console-echo', MARKUP)
  await shows(page, ANSWER, 'waiting', '', '')
  await press(page, 'Start worker')
  await shows(page, ANSWER, 'done', `${MARKUP} `, 'Result: 3 words')
  await shows(page, '#worker-state', 'ready')

  const numbers = Array.from({ length: 500 }, (_, i) => `${i} `).join('')
  await call(page, 'console-echo', numbers)
  await shows(page, '#worker-state', 'answering 1')
  await page.getByRole('switch').uncheck()
  await shows(page, '#answers li:first-child .badge', 'not connected')
  const before = await page.textContent('#answers .stream')
  await page.getByRole('switch').check()
  const after = await until(async () => {
    const text = await page.textContent('#answers .stream')
    return text.length > before.length + 10 && text
  })
  assert.ok(numbers.startsWith(after), `a word is lost or repeated in ${after}`)
  await press(page, 'Cancel the call to console-echo')
  await shows(page, '#calls-panel .badge', 'ready', 'cancelled', 'done')
  await press(page, 'Stop worker')
  await shows(page, '#worker-state', 'stopped')
})

consoleTest('an answer streams in, goes on after an outage, and is cancelled for its worker too', async ({ t, page, broker }) => {
  const nextJob = startWorker(t, broker, 'ai')
  await open(page, broker.url)
  await call(page, 'ai', 'question')
  const job = await nextJob()
  job.write('one ')
  await shows(page, ANSWER, 'streaming', 'one ', '')
  await page.getByRole('switch').uncheck()
  await shows(page, ANSWER, 'not connected', 'one ', '')
  job.write('two')
  await page.getByRole('switch').check()
  await shows(page, ANSWER, 'streaming', 'one two', '')

  await Promise.all([once(job.signal, 'abort'), press(page, 'Cancel the call to ai')])
  await shows(page, ANSWER, 'cancelled', 'one two', '')
  assert.equal(await focused(page), 'li')
})

consoleTest('a new try replaces the text, of which the end is shown, and a failure gives its reason', async ({ t, page, broker }) => {
  t.mock.method(console, 'error', () => {}) // the worker logs its failures
  const nextJob = startWorker(t, broker, 'ai')
  await open(page, broker.url)
  await call(page, 'ai', 'question')
  const first = await nextJob()
  first.write('void')
  await shows(page, ANSWER, 'streaming', 'void', '')
  first.reject({ delay: 0 })
  const second = await nextJob()
  second.write('x'.repeat(100_000))
  second.reject({ final: true, message: MARKUP })
  await shows(page, ANSWER, 'failed', `…${'x'.repeat(4000)}`, MARKUP)
  await shows(page, '#answers .about .hint', 'try 2 · 1 part')
})

consoleTest('ten calls are kept, and none that is open is dropped', async ({ page, broker }) => {
  await open(page, broker.url)
  await call(page, 'nobody', 'question')
  for (let i = 0; i < 10; i++) await page.keyboard.press('Enter')
  await shows(page, '#call-result', '10 calls are open. Cancel one first.')
  await page.getByRole('button', { name: 'Cancel' }).first().click()
  await shows(page, ANSWER, 'cancelled', '', '')
  await press(page, 'Call')
  await shows(page, '#answers .badge', ...Array(10).fill('waiting'))
})
