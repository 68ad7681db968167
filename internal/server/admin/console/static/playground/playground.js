// The playground: a tab for each way to use the broker, all on one connection.

import { startTabs } from '../ui/tabs.js'
import { startCalls } from './calls.js'
import { startMessages } from './messages.js'
import { startPresence } from './presence.js'
import { Session } from './session.js'
import { startValues } from './values.js'
import { startWorker } from './worker.js'

export function startPlayground() {
  const session = new Session()
  startMessages(session)
  startCalls(session)
  startWorker(session)
  // These watch a topic, which may be large, so they start only when their tab is first shown.
  const unstarted = new Map([['values-panel', startValues], ['presence-panel', startPresence]])
  startTabs('playground-tabs', (panel) => {
    unstarted.get(panel)?.(session)
    unstarted.delete(panel)
  })
}
