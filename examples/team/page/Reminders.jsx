import { useHermod, useValues } from '@hermod-broker/client/react'
import { useState } from 'react'
import { Problem, useAction } from './action.jsx'
import { Composer } from './Composer.jsx'
import { textOf, timeOf } from './format.mjs'

const DELAYS = { 'in 5 s': 5000, 'in 1 min': 60_000, 'in 1 h': 3_600_000, 'in 1 day': 86_400_000 }

/** @param {string} code @returns {(error: { code: string }) => void} */
const ignore = (code) => (error) => {
  if (error.code !== code) throw error
}

/**
 * A reminder is a delayed job, and a value under the job's id that lists it. The worker marks that value as due.
 * @param {{ me: import('./api.mjs').User }} props
 */
export function Reminders({ me }) {
  const broker = useHermod()
  const list = `reminders/${me.team}/${me.name}`
  const { values, ready, error } = useValues(list)
  const [delay, setDelay] = useState(DELAYS['in 5 s'])
  const removal = useAction()

  /** The job goes first: if the tab closes before the value is set, the reminder still comes. @param {string} text */
  async function add(text) {
    const { id } = await broker.send('/push/reminders', text, { delay })
    await broker.set(`${list}/${id}`, JSON.stringify({ text, at: Date.now() + delay }), { ifId: null }).catch(ignore('conflict')) // due already
  }

  /** @param {string} topic */
  async function remove(topic) {
    await broker.cancelJob('reminders', topic.slice(list.length + 1)).catch(ignore('not_found')) // it has run
    await broker.delete(topic)
  }

  return (
    <section className="card" aria-label="Reminders">
      <h2>Reminders</h2>
      {ready && !values.size && <p className="quiet">Only you see these. They come even if you close the page meanwhile.</p>}
      <ul className="rows" aria-live="polite">
        {[...values].map(([topic, { body }]) => {
          const { text, at, due } = JSON.parse(textOf(body))
          const verb = due ? 'Dismiss' : 'Cancel'
          return (
            <li key={topic} className={due ? 'due' : undefined}>
              <span className="grow">{text} <small>{due ? 'Due now' : timeOf(at)}</small></span>
              <button aria-label={`${verb} ${text}`} onClick={() => removal.run(() => remove(topic))}>{verb}</button>
            </li>
          )
        })}
      </ul>
      <Problem error={error ?? removal.error} />
      <Composer me={me} label="Remind me to…" button="Add" onSubmit={add}>
        <select aria-label="When" value={delay} onChange={(event) => setDelay(+event.target.value)}>
          {Object.entries(DELAYS).map(([label, ms]) => <option key={ms} value={ms}>{label}</option>)}
        </select>
      </Composer>
    </section>
  )
}
