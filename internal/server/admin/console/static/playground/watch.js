// A table that follows the values or the members of a topic.

import { byId, onSubmit, setStatus, textIn, throttled } from '../ui/dom.js'
import { count } from '../ui/format.js'
import { PAGE_SIZE, Table } from '../ui/table.js'

/**
 * @template Entry
 * @param {import('./session.js').Session} session
 * @param {string} id of the card, and the word for its entries. It has the elements `${id}-form`, `-topic` and `-state`.
 * @param {(topic: string, onChange: (entries: Map<string, Entry>) => void, options: { onError: (error: Error) => void }) => () => void} watch
 * @param {Pick<import('../ui/table.js').Layout<Entry & { key: string }>, 'columns' | 'actions'>} layout
 */
export function startWatch(session, id, watch, layout) {
  let topic = textIn(`${id}-topic`)
  /** @type {Map<string, Entry> | undefined} */
  let entries
  let problem = ''
  let stop = () => {}
  const table = new Table(id, { ...layout, key: ({ key }) => key, fetch })
  const drawSoon = throttled(draw)

  /** @param {string} after */
  function fetch(after) {
    if (problem) throw new Error(problem)
    const known = entries
    if (!known) return { items: [], blank: session.connected ? 'Loading…' : 'Waiting for the connection…' }
    const keys = lowest(known.keys(), after, PAGE_SIZE + 1)
    return {
      items: keys.slice(0, PAGE_SIZE).map((key) => ({ .../** @type {Entry} */ (known.get(key)), key })),
      next: keys.length > PAGE_SIZE ? keys[PAGE_SIZE - 1] : undefined,
      blank: `No ${id} on ${topic} or below it.`,
      warning: session.connected ? '' : 'The page is not connected, so this list may be out of date.',
    }
  }

  function draw() {
    const badge = byId(`${id}-state`)
    if (problem) setStatus(badge, 'bad', 'refused')
    else if (entries && session.connected) setStatus(badge, 'good', `${count(entries.size)} live`)
    else setStatus(badge, 'plain', 'waiting')
    void table.load()
  }

  function start() {
    stop()
    entries = undefined
    problem = ''
    table.clear()
    draw()
    const onChange = (/** @type {Map<string, Entry>} */ all) => {
      entries = all
      drawSoon()
    }
    const onError = (/** @type {Error} */ error) => {
      problem = session.explain(error)
      draw()
    }
    stop = watch(topic, onChange, { onError })
  }

  /** @param {string} other */
  function turnTo(other) {
    topic = byId(`${id}-topic`, HTMLInputElement).value = other
    start()
  }

  onSubmit(`${id}-form`, () => turnTo(textIn(`${id}-topic`)))
  session.addEventListener('client', start)
  session.addEventListener('state', drawSoon)
  start()
  return {
    table,
    /** Watches another topic, unless the present one covers it. @param {string} other */
    reveal(other) {
      if (!`${other}/`.startsWith(`${topic}/`)) turnTo(other)
    },
  }
}

/**
 * The lowest n keys above a bound, in order, without sorting them all.
 * @param {Iterable<string>} keys
 * @param {string} bound
 * @param {number} n
 */
function lowest(keys, bound, n) {
  /** @type {string[]} */
  let found = []
  for (const key of keys) {
    if (key > bound && (found.length < n || key < found[n - 1])) found = [...found, key].sort().slice(0, n)
  }
  return found
}
