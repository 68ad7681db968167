// The table of topics and queues, and its filter.

import { byId, textIn } from '../ui/dom.js'
import { count, size } from '../ui/format.js'
import { PAGE_SIZE, Table } from '../ui/table.js'
import { QUEUE_PREFIX } from './admin.js'

/** The routes that the broker lists paths under, in its order, each with the routes that send to it. */
const ROUTES = [['/bus/'], [QUEUE_PREFIX, '/push/', '/call/'], ['/sub/', '/pub/']]

/**
 * @param {import('./admin.js').Admin} admin
 * @param {(queue: string) => void} showJobs
 */
export function topicsTable(admin, showJobs) {
  /** @param {string} after */
  async function fetch(after) {
    const filter = textIn('topics-filter')
    /** @type {import('./admin.js').Topic[]} */
    const found = []
    let more = false
    for (const prefix of prefixesOf(filter)) {
      const { topics, next } = await admin.topics(prefix, after)
      more = found.push(...topics) > PAGE_SIZE || !!next
      if (more) break
    }
    const items = found.slice(0, PAGE_SIZE)
    return { items, next: more ? items.at(-1)?.path : undefined, blank: filter ? `Nothing starts with ${filter}` : 'No topic or queue is in use.' }
  }

  const table = new Table('topics', {
    fetch,
    key: ({ path }) => path,
    columns: [
      { title: 'Path', kind: 'code', text: ({ path }) => path },
      { title: 'Subscribers', kind: 'number', text: ({ subscribers }) => count(subscribers) },
      { title: 'Held', kind: 'number', text: ({ messages }) => count(messages) },
      { title: 'Size', kind: 'number', text: ({ bytes }) => size(bytes) },
    ],
    actions: [
      {
        label: 'Jobs',
        name: ({ path }) => `Jobs of ${path}`,
        offered: ({ path }) => path.startsWith(QUEUE_PREFIX),
        run: ({ path }) => showJobs(path.slice(QUEUE_PREFIX.length)),
      },
    ],
  })
  byId('topics-filter').addEventListener('input', () => table.restart())
  return table
}

/**
 * What to ask the broker for. A filter is the start of a topic, or of a path on any route.
 * @param {string} filter
 */
function prefixesOf(filter) {
  const path = filter.replace(/^\/?/, '/')
  if (path === '/') return ['']
  for (const names of ROUTES) {
    const name = names.find((each) => path.startsWith(each))
    if (name) return [names[0] + path.slice(name.length)]
  }
  return ROUTES.map((names) => (names.some((name) => name.startsWith(filter)) ? names[0] : names[0] + path.slice(1)))
}
