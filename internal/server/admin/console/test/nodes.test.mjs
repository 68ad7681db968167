import { startBroker } from '../../../../../js/test/support/broker.mjs'
import { startProxy } from '../../../../../js/test/support/proxy.mjs'
import { columnShows, consoleTest, openUnlocked, shows, turnTo } from './console.mjs'

const LINK = ['--link-secret', 'thirty-two bytes, for links only']

consoleTest(
  'nodes are listed, and one that does not answer is named',
  async ({ t, page, broker }) => {
    const proxy = await startProxy(t, broker.url)
    const edge = await startBroker(t, ...LINK, '--upstream', proxy.url)
    const edgePort = `:${new URL(edge.url).port}`
    await openUnlocked(page, broker.url, 'Nodes')
    await columnShows(page, 'nodes', 2, 'ready', 'ready')
    await shows(page, `#nodes tr:has-text("${edgePort}") [data-title=Connections]`, '0')
    await shows(page, `#nodes tr:not(:has-text("${edgePort}")) [data-title=Connections]`, '2') // the page and the link

    proxy.refusing = true
    proxy.blackHole()
    await columnShows(page, 'nodes', 2, 'no answer', 'ready')
    await turnTo(page, 'Connections')
    await page.getByText(RegExp(`these nodes did not answer: .*${edgePort}`)).waitFor()
  },
  { flags: LINK },
)
