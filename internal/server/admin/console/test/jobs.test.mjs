import assert from 'node:assert/strict'
import { columnShows, connect, consoleTest, focused, MARKUP, openUnlocked, press, shows } from './console.mjs'

consoleTest('a queue is emptied only after a confirmation, whatever its name', async ({ page, broker }) => {
  const name = `../${MARKUP}?100%#`
  const push = (query = '') => broker.post(`/push/${encodeURIComponent(name)}${query}`, 'job')
  await push()
  await broker.post('/push/other', 'job')
  await openUnlocked(page, broker.url, 'Queues')
  await columnShows(page, 'queues', 1, name, 'other')

  await press(page, `Empty ${name}`)
  await shows(page, '#confirm code', name)
  await page.keyboard.press('Enter')
  await push('?delay=3600000')
  await columnShows(page, 'queues', 4, '2', '1')

  await page.keyboard.press('Enter') // the focus has come back to the button, and outlived the refresh
  await page.keyboard.press('Tab')
  await page.keyboard.press('Enter')
  await shows(page, '#queues output', `Dropped 2 jobs from ${name}`)
  await columnShows(page, 'queues', 1, 'other')
  assert.equal(await focused(page), 'queues')

  await press(page, 'Empty other')
  await page.keyboard.press('Escape')
  await broker.post('/push/other', 'job')
  await columnShows(page, 'queues', 4, '2')
})

consoleTest('a queue’s jobs are listed with their states, a page at a time', async ({ t, page, broker }) => {
  const client = connect(t, broker.url)
  await client.send('/push/mail', MARKUP)
  await client.send('/push/mail', new Uint8Array([0, 255]), { delay: 3_600_000 })
  await Promise.all(Array.from({ length: 19 }, (_, i) => client.send('/push/mail', `job ${i}`)))
  client.work('mail', () => new Promise(() => {}))
  await openUnlocked(page, broker.url, 'Queues')
  await press(page, 'Jobs of mail')
  await columnShows(page, 'jobs', 4, 'running', 'delayed', ...Array(18).fill('waiting'))
  await shows(page, '#jobs tr:nth-child(-n+2) [data-title=Body]', MARKUP, '00 ff (binary, 2 B)')
  assert.equal(await page.getByRole('button', { name: 'Requeue' }).count(), 0)
  await press(page, 'Next')
  await columnShows(page, 'jobs', 2, 'job 18')

  await press(page, 'Forget key')
  assert.doesNotMatch(await page.textContent('#monitor'), /mail|job 18/)
})

consoleTest('dead jobs show their reasons, and are requeued singly or together', async ({ t, page, broker }) => {
  t.mock.method(console, 'error', () => {}) // the worker logs its failures
  for (const body of ['a', 'b', 'c']) await broker.post('/push/mail', body)
  const worker = connect(t, broker.url).work('mail', (body) => Promise.reject({ final: true, message: `${body} ${MARKUP}` }))
  await openUnlocked(page, broker.url, 'Queues')
  await press(page, 'Jobs of mail/dead')
  await columnShows(page, 'jobs', 3, `a ${MARKUP}`, `b ${MARKUP}`, `c ${MARKUP}`)
  await worker.drain()

  await page.getByRole('row', { name: `b ${MARKUP}` }).getByRole('button').click()
  await press(page, 'Requeue job')
  await shows(page, '#jobs output', 'Moved 1 job to mail')
  await columnShows(page, 'jobs', 2, 'a', 'c')
  await press(page, 'Requeue all')
  await page.getByText('Every job in this queue moves to the back of “mail”').waitFor()
  await press(page, 'Requeue all jobs')
  await shows(page, '#jobs output', 'Moved 2 jobs to mail')
  await page.getByText('This queue has no jobs.').waitFor()
  await press(page, 'Jobs of mail')
  await columnShows(page, 'jobs', 2, 'a', 'b', 'c')
})
