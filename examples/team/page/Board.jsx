import { useHermod, useValues } from '@hermod-broker/client/react'
import { Problem, useAction } from './action.jsx'
import { Composer } from './Composer.jsx'
import { nameOf, textOf, timeOf } from './format.mjs'

/** Each tile is the value of one topic. @param {{ me: import('./api.mjs').User }} props */
export function Board({ me }) {
  const broker = useHermod()
  const board = `board/${me.team}`
  const { values, ready, error } = useValues(board)
  const deletion = useAction()

  /** @param {string} text */
  function set(text) {
    const [, label, value] = /^([^:]+?)\s*:\s*(.+)$/.exec(text) ?? []
    if (!label) throw new Error('Write a label, a colon and a value, as in “Open bugs: 3”.')
    return broker.set(`${board}/${label}`, value)
  }

  return (
    <section className="card" aria-label="Board">
      <h2>Board</h2>
      {ready && !values.size && <p className="quiet">Pin a value for the whole team. The same label replaces it.</p>}
      <ul className="rows tiles">
        {[...values].sort(([a], [b]) => a.localeCompare(b)).map(([topic, { body, from, ts }]) => {
          const label = topic.slice(board.length + 1)
          return (
            <li key={topic}>
              <span className="grow">{label} <strong>{textOf(body)}</strong> <small>{nameOf(from)}, {timeOf(ts)}</small></span>
              <button aria-label={`Delete ${label}`} onClick={() => deletion.run(() => broker.delete(topic))}>×</button>
            </li>
          )
        })}
      </ul>
      <Problem error={error ?? deletion.error} />
      <Composer me={me} label="Label: value" button="Set" onSubmit={set} />
    </section>
  )
}
