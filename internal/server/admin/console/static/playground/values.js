// The tab for state: setting values, watching them and deleting them.

import { escapeTopic } from '../http.js'
import { confirmAction } from '../ui/confirm.js'
import { byId, onSubmit, report, textIn } from '../ui/dom.js'
import { excerpt, moment } from '../ui/format.js'
import { startWatch } from './watch.js'

/** @param {import('./session.js').Session} session */
export function startValues(session) {
  /** @type {import('@hermod-broker/client').Hermod['watch']} */
  const watch = (...request) => session.client.watch(...request)
  const { table, reveal } = startWatch(session, 'values', watch, {
    columns: [
      { title: 'Topic', kind: 'code', text: ({ key }) => key },
      { title: 'Value', kind: 'code', text: ({ body }) => excerpt(body) },
      { title: 'From', text: ({ from }) => from ?? '' },
      { title: 'Set', kind: 'number', text: ({ ts }) => moment(ts) },
    ],
    actions: [{ label: 'Delete', name: ({ key }) => `Delete ${key}`, run: ({ key }) => offerToDelete(key) }],
  })

  async function set() {
    const topic = textIn('set-topic')
    const seconds = byId('set-ttl', HTMLInputElement).valueAsNumber
    const query = seconds ? `?ttl=${seconds * 1000}` : ''
    const id = await session.send(`/set/${escapeTopic(topic)}${query}`, byId('set-body', HTMLTextAreaElement).value)
    reveal(topic)
    return `Set as ${id}`
  }

  /** @param {string} topic */
  async function offerToDelete(topic) {
    if (!(await confirmAction('Delete value', topic, 'The value is deleted for good, and its watchers are told. Values below it stay.'))) return
    await table.report('Deleting…', session.send(`/set/${escapeTopic(topic)}?delete=1`, '').then(() => `Deleted ${topic}`))
  }

  onSubmit('set-form', () => void report(byId('set-result'), 'Waiting for the broker…', set()))
}
