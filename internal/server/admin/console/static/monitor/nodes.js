// The table of the nodes and edges.

import { count } from '../ui/format.js'
import { PAGE_SIZE, Table } from '../ui/table.js'

/** @typedef {import('./admin.js').NodeStats} NodeStats */
/** @typedef {{ name: string, stats?: NodeStats }} Row A node that did not answer has no stats. */

/** @param {import('./admin.js').Admin} admin */
export function nodesTable(admin) {
  return new Table('nodes', {
    async fetch(cursor) {
      const { nodes, missing = [] } = await admin.nodes()
      /** @type {Row[]} */
      const rows = [...missing.map((name) => ({ name })), ...nodes.map((stats) => ({ name: stats.node, stats }))]
      const end = Number(cursor) + PAGE_SIZE
      return { items: rows.slice(Number(cursor), end), next: end < rows.length ? String(end) : undefined, blank: 'No node answered.' }
    },
    key: ({ name }) => name,
    columns: [
      { title: 'Node', kind: 'code', text: ({ name }) => name },
      {
        title: 'State',
        text: ({ stats }) => (!stats ? 'no answer' : stats.ready ? 'ready' : 'not ready'),
        tone: ({ stats }) => (!stats ? 'bad' : stats.ready ? 'good' : 'warn'),
      },
      { title: 'Version', text: ({ stats }) => stats?.version ?? '' },
      figure('Connections', (stats) => stats.connections),
      figure('Subscriptions', (stats) => stats.subscriptions),
      figure('Readers behind', (stats) => stats.subscriptions_behind),
      figure('Messages held', (stats) => stats.window.messages),
      figure('Loss notices', (stats) => stats.losses),
    ],
  })
}

/**
 * @param {string} title
 * @param {(stats: NodeStats) => number} pick
 * @returns {import('../ui/table.js').Column<Row>}
 */
function figure(title, pick) {
  return { title, kind: 'number', text: ({ stats }) => (stats ? count(pick(stats)) : '') }
}
