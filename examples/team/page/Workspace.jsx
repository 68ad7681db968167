import { useConnection } from '@hermod-broker/client/react'
import { Assistant } from './Assistant.jsx'
import { Board } from './Board.jsx'
import { Chat } from './Chat.jsx'
import { People } from './People.jsx'
import { Reminders } from './Reminders.jsx'

const STATES = { connecting: 'Connecting…', open: 'Connected', closed: 'Disconnected' }

/** @param {{ me: import('./api.mjs').User, onSignOut: () => void }} props */
export function Workspace({ me, onSignOut }) {
  const { state } = useConnection()
  return (
    <div className={`workspace ${state}`}>
      <header>
        <h1>{me.team}</h1>
        <span className="state" role="status">{STATES[state]}</span>
        <button onClick={onSignOut}>Sign out</button>
      </header>
      <main>
        <Chat me={me} />
        <div className="column left"><People me={me} /><Board me={me} /></div>
        <div className="column right"><Assistant me={me} /><Reminders me={me} /></div>
      </main>
    </div>
  )
}
