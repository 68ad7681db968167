// The tabs of the Broker section. Only the one on show is loaded, since listing is work for the broker.

import { byId, setText } from '../ui/dom.js'
import { startTabs } from '../ui/tabs.js'
import { connectionsTable } from './connections.js'
import { logsTable } from './logs.js'
import { nodesTable } from './nodes.js'
import { Queues } from './queues.js'
import { prepareRevocation, revocationsTable } from './revocations.js'
import { topicsTable } from './topics.js'

/** @param {import('./admin.js').Admin} admin */
export function startPanels(admin) {
  const queues = new Queues(admin)
  /** @type {Record<string, { load(): Promise<void>, restart(): unknown, clear(): void }>} */
  const panels = {
    'overview-panel': topicsTable(admin, (queue) => {
      turnTo('queues-panel')
      queues.showJobs(queue)
    }),
    'queues-panel': queues,
    'connections-panel': connectionsTable(admin, (user) => {
      turnTo('revocations-panel')
      prepareRevocation(user)
    }),
    'nodes-panel': nodesTable(admin),
    'logs-panel': logsTable(admin),
    'revocations-panel': revocationsTable(admin),
  }
  let shown = panels['overview-panel']
  const turnTo = startTabs('monitor-tabs', (id) => {
    shown = panels[id]
    void shown.restart()
  })
  return {
    load: () => shown.load(),
    /** Takes every name off the page. */
    clear() {
      for (const panel of Object.values(panels)) panel.clear()
      byId('revoke-form', HTMLFormElement).reset()
      setText(byId('revoke-result'), '')
    },
  }
}
