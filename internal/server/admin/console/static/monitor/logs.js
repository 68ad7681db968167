// The table of this node's logs, and how far back each reaches.

import { count, duration, size } from '../ui/format.js'
import { Table } from '../ui/table.js'

/** @param {import('./admin.js').Admin} admin */
export function logsTable(admin) {
  return new Table('logs', {
    fetch: async () => ({ items: (await admin.stats()).logs, blank: 'The broker has no log.' }),
    key: ({ name }) => name,
    columns: [
      { title: 'Log', kind: 'code', text: ({ name }) => name || '(default)' },
      { title: 'Reaches back', kind: 'number', text: (log) => duration(log.reach_ms) },
      { title: 'Set to keep', kind: 'number', text: (log) => (log.retain_ms ? duration(log.retain_ms) : 'nothing') },
      { title: 'Messages', kind: 'number', text: ({ messages }) => count(messages) },
      { title: 'Size', kind: 'number', text: (log) => `${size(log.bytes)} of ${size(log.limit_bytes)}` },
      { title: 'Lag', kind: 'number', text: (log) => duration(log.lag_ms) },
    ],
  })
}
