// The tab for pub/sub, buses and jobs: sending, and the list of subscriptions.

import { byId, make, onSubmit, report, setText, textIn } from '../ui/dom.js'
import { Feed } from './feed.js'
import { Queue } from './queue.js'
import { Subscription } from './subscription.js'
import { completeStep } from './tour.js'

/** @typedef {import('./session.js').Session} Session */

/** Well formed, but from no history that any broker has. */
const FOREIGN_ID = 'another-history'

const feed = new Feed()
/** @type {Map<string, Subscription | Queue>} by path, since a client has one subscription for each */
const subscriptions = new Map()

/** @param {Session} session */
export function startMessages(session) {
  listen(session.client)
  subscribe(session, '/sub/news')

  session.addEventListener('leaving', () => subscriptions.forEach((each) => each instanceof Queue && each.letGo()))
  session.addEventListener('state', () => subscriptions.forEach((each) => each.onState()))
  session.addEventListener('client', () => {
    feed.notice('plain', 'Token changed.', 'Subscriptions start anew.')
    listen(session.client)
    subscriptions.forEach((each) => each.start())
  })
  session.addEventListener('switch', () => {
    const off = session.state === 'off'
    if (off) feed.notice('plain', 'Switched off.', 'Nothing reaches this page. Sends go by POST, as from another client.')
    else feed.notice('good', 'Switched on.', 'Each subscription resumes after the last id that it saw.')
    setText(byId('send'), off ? 'Send by POST' : 'Send')
  })
  byId('resume-foreign').addEventListener('click', () => resumeFromForeignId(session))
  onSubmit('send-form', () => void report(byId('send-result'), 'Waiting for the broker…', send(session)))
  onSubmit('subscribe-form', () => {
    subscribe(session, endpointIn('subscribe-endpoint'))
    byId('subscribe-form', HTMLFormElement).reset()
  })
}

/** @param {import('@hermod-broker/client').Hermod} client */
function listen(client) {
  client.on('lost', (loss) => {
    feed.loss(loss)
    completeStep('lost')
  })
  // An error with an endpoint is shown beside its subscription.
  client.on('error', (error) => error.endpoint || feed.notice('bad', `Error (${error.code}).`, error.message))
}

/** @param {string} id of a field */
function endpointIn(id) {
  return textIn(id).replace(/^\/?/, '/')
}

/** One spelling for all that the client takes for the same, such as /pull/jobs and /pull%2Fjobs?ack=1. @param {string} endpoint */
function pathOf(endpoint) {
  const [spelling] = endpoint.split(/[?#]/)
  try {
    return decodeURIComponent(spelling)
  } catch {
    return spelling // the client will say what is wrong with it
  }
}

/**
 * Replaces any subscription to the same path.
 * @param {Session} session
 * @param {string} endpoint
 */
function subscribe(session, endpoint) {
  const path = pathOf(endpoint)
  const removeButton = make('button', { type: 'button', class: 'small', 'aria-label': `Unsubscribe from ${endpoint}` }, '×')
  removeButton.addEventListener('click', () => {
    subscriptions.get(path)?.remove()
    subscriptions.delete(path)
    byId('subscribe-endpoint').focus()
  })
  subscriptions.get(path)?.remove()
  const subscription = new (path.startsWith('/pull/') ? Queue : Subscription)(endpoint, session, feed, removeButton)
  subscriptions.set(path, subscription)
  subscription.start()
}

/** @param {Session} session */
async function send(session) {
  const byPost = session.state === 'off'
  const id = await session.send(endpointIn('send-endpoint'), byId('send-body', HTMLTextAreaElement).value)
  if (byPost) completeStep('posted')
  return `${byPost ? 'Posted' : 'Sent'} as ${id}`
}

/** @param {Session} session */
function resumeFromForeignId(session) {
  const resumable = [...subscriptions].flatMap(([path, each]) => (/^\/(sub|bus)\//.test(path) && !each.failed ? each : []))
  if (resumable.length === 0) return feed.notice('warn', 'Nothing to resume.', 'Subscribe to a /sub or /bus endpoint first.')
  feed.notice('accent', `Resuming after “${FOREIGN_ID}”.`, 'The broker cannot know what was missed, so it sends all that it holds.')
  for (const subscription of resumable) subscription.start(FOREIGN_ID)
  session.switchOn()
}
