import assert from 'node:assert/strict'
import { until } from '../../../../../js/test/support/wait.mjs'
import { columnShows, consoleTest, openUnlocked } from './console.mjs'

consoleTest(
  'each log shows how far back it reaches, beside what it is set to keep',
  async ({ page, broker }) => {
    const reach = async (name) => parseInt(await page.locator(`#logs tr:has(code:text-is("${name}")) [data-title="Reaches back"]`).textContent())
    await broker.post('/pub/news', 'x')
    await openUnlocked(page, broker.url, 'Logs')
    await columnShows(page, 'logs', 1, '(default)', 'ai', 'ticks')
    await columnShows(page, 'logs', 3, '5 min', '24 h', 'nothing')
    await columnShows(page, 'logs', 4, '1', '0', '0')
    assert.equal(await reach('ticks'), 0)

    await until(async () => (await reach('ai')) >= 2)
    for (let i = 0; i < 12; i++) await broker.post('/pub/ai/flood', 'x'.repeat(200_000))
    await until(async () => (await reach('ai')) < (await reach('(default)')))
    assert.match(await page.textContent('#logs tr:nth-child(2) [data-title=Size]'), / of 1 MiB$/)
  },
  { flags: ['--retain', 'ai=24h', '--retain', 'ticks=0', '--retain-bytes', 'ai=1MiB'] },
)
