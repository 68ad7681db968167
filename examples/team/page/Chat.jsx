import { useHermod, usePresence, useSubscription } from '@hermod-broker/client/react'
import { useEffect, useState } from 'react'
import { Problem, useAction } from './action.jsx'
import { Composer } from './Composer.jsx'
import { nameOf, textOf, timeOf } from './format.mjs'
import { useStored } from './stored.mjs'

/** @typedef {{ me: import('./api.mjs').User, room: string }} RoomProps */

const ROOMS = ['general', 'planning', 'random']
const PAGE = 30
const TYPING_MS = 4000

/** @param {{ me: import('./api.mjs').User }} props */
export function Chat({ me }) {
  const [chosen, choose] = useStored('room')
  const room = chosen || ROOMS[0]
  return (
    <section className="card chat" aria-label="Chat">
      <nav aria-label="Rooms">
        {ROOMS.map((each) => <button key={each} aria-current={each === room} onClick={() => choose(each)}>#{each}</button>)}
      </nav>
      <Messages key={`messages ${room}`} me={me} room={room} />
      <Writing key={`writing ${room}`} me={me} room={room} />
    </section>
  )
}

/** @param {RoomProps} props */
function Messages({ me, room }) {
  const { messages, ready, lost, partial, error, loadOlder } = useSubscription(`/sub/chat/${me.team}/${room}`, { last: PAGE })
  const [more, setMore] = useState(true)
  const older = useAction()
  return <>
    <div className="messages" role="log" aria-label={`#${room}`} tabIndex={0}>
      <div>
        {more && messages.length >= PAGE && <button disabled={older.busy} onClick={() => older.run(async () => setMore(await loadOlder(PAGE)))}>Show older messages</button>}
        {partial && <p className="quiet">Older messages may have expired.</p>}
        {!messages.length && <p className="quiet">{ready ? `No messages in #${room}.` : 'Loading…'}</p>}
        <ol>
          {messages.map(({ id, from, ts, body }) => (
            <li key={id} className={nameOf(from) === me.name ? 'mine' : undefined}>
              <b>{nameOf(from)}</b> <time>{timeOf(ts)}</time>
              <p>{textOf(body)}</p>
            </li>
          ))}
        </ol>
      </div>
    </div>
    {lost && <p className="notice" role="alert">Some messages were lost before they reached this page.</p>}
    <Problem error={error ?? older.error} />
  </>
}

/** Whoever types is a member of the room's typing topic, so a closed tab never types on. @param {RoomProps} props */
function Writing({ me, room }) {
  const broker = useHermod()
  const [typedAt, setTypedAt] = useState(0)
  const { members } = usePresence(`typing/${me.team}/${room}`, { body: typedAt ? '' : undefined })
  const others = [...new Set([...members.values()].map(({ from }) => nameOf(from)))].filter((name) => name !== me.name)
  useEffect(() => {
    const timer = setTimeout(setTypedAt, TYPING_MS, 0)
    return () => clearTimeout(timer)
  }, [typedAt])

  /** @param {string} text */
  function send(text) {
    setTypedAt(0)
    return broker.send(`/pub/chat/${me.team}/${room}`, text)
  }

  return <>
    <p className="quiet typing">{others.length > 0 && `${others.join(', ')} ${others.length > 1 ? 'are' : 'is'} typing…`}</p>
    <Composer me={me} label={`Message #${room}`} button="Send" onSubmit={send} onType={() => setTypedAt(Date.now())} />
  </>
}
