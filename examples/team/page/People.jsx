import { usePresence, useValues } from '@hermod-broker/client/react'
import { Problem, useAction } from './action.jsx'
import { post } from './api.mjs'
import { nameOf } from './format.mjs'

/** @param {{ me: import('./api.mjs').User }} props */
export function People({ me }) {
  const records = useValues(`teams/${me.team}`)
  const presence = usePresence(`online/${me.team}`, { body: '' })
  const removal = useAction()
  const online = new Set([...presence.members.values()].map(({ from }) => nameOf(from)))
  const owner = records.values.get(`teams/${me.team}/owner`)?.body
  const prefix = `teams/${me.team}/members/`
  const names = [...records.values].filter(([topic, { body }]) => topic.startsWith(prefix) && body === 'member').map(([topic]) => topic.slice(prefix.length))

  /** @param {string} name */
  function remove(name) {
    if (confirm(`Remove ${name} from ${me.team} for good?`)) removal.run(() => post('remove', { name }, me))
  }

  return (
    <section className="card" aria-label="People">
      <h2>People</h2>
      <ul className="rows">
        {names.sort().map((name) => (
          <li key={name}>
            <span className={online.has(name) ? 'dot online' : 'dot'} role="img" aria-label={`${name} is ${online.has(name) ? 'online' : 'offline'}`} />
            <span className="grow">{name} <small>{[name === me.name && 'you', name === owner && 'owner'].filter(Boolean).join(', ')}</small></span>
            {me.name === owner && name !== owner && <button aria-label={`Remove ${name}`} onClick={() => remove(name)}>Remove</button>}
          </li>
        ))}
      </ul>
      <Problem error={records.error ?? presence.error ?? removal.error} />
    </section>
  )
}
