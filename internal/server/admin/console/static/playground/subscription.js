// One subscription of the playground, and its row in the list.

import { byId, make, setStatus, setText } from '../ui/dom.js'
import { completeStep } from './tour.js'

export class Subscription {
  #endpoint
  #session
  #feed
  #badge = make('span', { class: 'badge' })
  #problem = make('p', { class: 'hint error', role: 'alert' })
  #row
  #stop = () => {}
  /** Whatever arrives before the broker says that it has caught up is backlog. */
  #caughtUp = false
  /** Only with a position can it get what was sent during an outage. */
  #hasPosition = false
  #startsLate = false
  failed = false

  /**
   * @param {string} endpoint
   * @param {import('./session.js').Session} session
   * @param {import('./feed.js').Feed} feed
   * @param {HTMLElement} removeButton
   */
  constructor(endpoint, session, feed, removeButton) {
    this.#endpoint = endpoint
    this.#session = session
    this.#feed = feed
    this.#row = make('li', {}, make('code', {}, endpoint), this.#badge, removeButton, this.#problem)
    byId('subscriptions').append(this.#row)
  }

  /** @param {string} [after] */
  start(after) {
    this.#stop()
    this.failed = this.#startsLate = false
    this.#hasPosition = !!after || /^\/get\/|[?&](after|since)=/.test(this.#endpoint)
    setText(this.#problem, '')
    this.#wait()
    const endpoint = after ? this.#endpoint.split('?')[0] : this.#endpoint // its query may ask for another backlog
    this.#stop = this.#session.client.subscribe(endpoint, (body, message) => this.#receive(body, message), {
      after,
      echo: this.#endpoint.startsWith('/bus/'),
      onReady: ({ partial }) => this.#onReady(partial),
      onError: (error) => {
        this.failed = true
        setStatus(this.#badge, 'bad', error.code === 'closed' ? 'unauthorized' : error.code) // only a refusal closes the client
        setText(this.#problem, this.#session.explain(error))
      },
    })
  }

  remove() {
    this.#stop()
    this.#row.remove()
  }

  onState() {
    if (this.#session.client.state !== 'open') this.#wait()
  }

  #wait() {
    this.#caughtUp = false
    if (!this.#hasPosition && ['off', 'away'].includes(this.#session.state)) this.#startsLate = true
    if (!this.failed) setStatus(this.#badge, 'plain', 'waiting')
  }

  /** @param {boolean} partial */
  #onReady(partial) {
    if (this.#startsLate) {
      const detail = 'It was made while the page was not connected, so it had no id to resume after. What was sent meanwhile may be missing.'
      this.#feed.gap('warn', `${this.#endpoint} starts only now.`, detail)
    }
    if (partial) this.#feed.notice('warn', `The backlog of ${this.#endpoint} is short.`, 'The broker may no longer hold the older messages.')
    this.#caughtUp = this.#hasPosition = true
    this.#startsLate = false
    setStatus(this.#badge, 'good', 'live')
  }

  /**
   * @param {string | Uint8Array} body
   * @param {import('@hermod-broker/client').Message} message
   */
  #receive(body, message) {
    if (this.#endpoint.startsWith('/get/')) return this.#feed.message(this.#endpoint, body, message, false)
    const replayed = !this.#caughtUp
    this.#feed.message(this.#endpoint, body, message, replayed)
    completeStep(replayed ? 'replayed' : 'live')
  }
}
