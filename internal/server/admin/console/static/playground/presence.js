// The tab for presence: joining a topic, and watching its members.

import { byId, onSubmit, setText, textIn } from '../ui/dom.js'
import { excerpt } from '../ui/format.js'
import { startWatch } from './watch.js'

/** @param {import('./session.js').Session} session */
export function startPresence(session) {
  const body = byId('join-body', HTMLTextAreaElement)
  /** @type {import('@hermod-broker/client').Membership | undefined} */
  let membership
  let problem = ''

  /** @type {import('@hermod-broker/client').Hermod['who']} */
  const who = (...request) => session.client.who(...request)
  const { reveal } = startWatch(session, 'members', who, {
    columns: [
      { title: 'Topic', kind: 'code', text: ({ topic }) => topic },
      { title: 'Body', kind: 'code', text: (member) => excerpt(member.body) },
      { title: 'User', text: ({ from }) => from ?? '' },
      { title: 'Member', kind: 'code', text: ({ key }) => key },
    ],
  })

  function join() {
    const topic = textIn('join-topic')
    const onError = (/** @type {Error} */ error) => {
      leave()
      problem = session.explain(error)
      draw()
    }
    membership = session.client.join(topic, body.value, { onError })
    reveal(topic)
  }

  function leave() {
    membership?.leave()
    membership = undefined
  }

  /** The client throws for a topic or a body that it cannot send. @param {() => void} change */
  function attempt(change) {
    problem = ''
    try {
      change()
    } catch (error) {
      problem = session.explain(error)
    }
    draw()
  }

  function draw() {
    const state = session.connected ? 'Joined. Type to update.' : 'Joins once the page is connected.'
    setText(byId('join'), membership ? 'Leave' : 'Join')
    setText(byId('join-result'), problem || (membership ? state : ''))
    byId('join-result').classList.toggle('error', !!problem)
    byId('join-topic', HTMLInputElement).readOnly = !!membership
  }

  onSubmit('join-form', () => attempt(membership ? leave : join))
  body.addEventListener('input', () => attempt(() => membership?.update(body.value)))
  session.addEventListener('state', draw)
  session.addEventListener('client', () => membership && attempt(join))
}
