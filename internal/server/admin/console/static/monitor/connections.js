// The table of who is connected, on all nodes.

import { byId, textIn } from '../ui/dom.js'
import { duration, firstFew, moment } from '../ui/format.js'
import { Table } from '../ui/table.js'

/**
 * @param {import('./admin.js').Admin} admin
 * @param {(user: string) => void} prepareRevocation
 */
export function connectionsTable(admin, prepareRevocation) {
  const table = new Table('connections', {
    async fetch(page) {
      const user = textIn('connections-user')
      const path = textIn('connections-path').replace(/^(?=[^/])/, '/')
      const { connections, next, missing } = await admin.connections({ user, path, page })
      return {
        items: connections,
        next,
        blank: user || path ? 'No connection matches. Both filters take whole names.' : 'Nobody is connected.',
        warning: missing && `Connections may be missing, since these nodes did not answer: ${missing.join(', ')}`,
      }
    },
    key: ({ node, address, since }) => `${node} ${address} ${since}`,
    columns: [
      { title: 'Address', kind: 'code', text: ({ address }) => address },
      { title: 'User', text: ({ user }) => user },
      { title: 'Kind', text: ({ door }) => door, tone: () => 'plain' },
      { title: 'Node', text: ({ node }) => node },
      { title: 'Subscriptions', kind: 'code', text: subscriptionsOf },
      { title: 'Since', kind: 'number', text: ({ since }) => moment(since) },
      { title: 'Token expires', kind: 'number', text: ({ expires }) => (expires ? moment(expires) : '') },
    ],
    actions: [{ label: 'Revoke…', name: ({ user }) => `Revoke ${user}…`, offered: ({ user }) => !!user, run: ({ user }) => prepareRevocation(user) }],
  })
  for (const id of ['connections-user', 'connections-path']) byId(id).addEventListener('input', () => table.restart())
  return table
}

/** Those that are furthest behind come first. @param {import('./admin.js').Connection} connection */
function subscriptionsOf({ subscriptions, unlisted = 0 }) {
  const lines = subscriptions
    .toSorted((a, b) => b.behind - a.behind)
    .map(({ path, behind }) => (behind >= 1000 ? `${path} (${duration(behind)} behind)` : path))
  return firstFew(lines, lines.length + unlisted)
}
