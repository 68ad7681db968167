// One queue of the playground, and its row in the list. Its jobs may be real work, so it takes
// one only when asked, and holds it until the user has said what becomes of it.

import { byId, make, setStatus, setText } from '../ui/dom.js'
import { excerpt } from '../ui/format.js'

/** A hidden tab's timers, and so its touches, may be a minute late. */
const TIMEOUT_MS = 300_000

export class Queue {
  #endpoint
  #session
  #feed
  #row
  #badge = make('span', { class: 'badge' })
  #body = make('code', { class: 'job' })
  /** One button for each state's harmless choice, so that it keeps the focus. */
  #toggle = make('button', { type: 'button', class: 'small' })
  #finish = make('button', { type: 'button', class: 'small' }, 'Mark done')
  #fail = make('button', { type: 'button', class: 'small' }, 'Mark dead')
  #effects = make('p', { class: 'hint' }, 'Done removes the job for good. Dead moves it to the dead queue.')
  #problem = make('p', { class: 'hint error', role: 'alert' })
  /** @type {(() => void) | undefined} while it waits for a job */
  #stop
  /** @type {{ finish: () => void, fail: () => void, giveBack: () => void } | undefined} */
  #job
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
    const actions = make('div', { class: 'row', role: 'group', 'aria-label': `Jobs of ${endpoint}` }, this.#toggle, this.#finish, this.#fail)
    this.#row = make('li', {}, make('code', {}, endpoint), this.#badge, removeButton, this.#body, actions, this.#effects, this.#problem)
    this.#toggle.addEventListener('click', () => (this.#job || this.#stop ? this.letGo() : this.#take()))
    this.#finish.addEventListener('click', () => this.#job?.finish())
    this.#fail.addEventListener('click', () => this.#job?.fail())
    byId('subscriptions').append(this.#row)
  }

  start() {
    this.#showProblem()
  }

  remove() {
    this.letGo()
    this.#row.remove()
  }

  /** The broker takes back the job of a connection that ends. */
  onState() {
    if (this.#job && this.#session.client.state !== 'open') this.letGo()
  }

  /** Stops waiting, and gives back any job. */
  letGo() {
    this.#stop?.()
    this.#stop = undefined
    this.#job?.giveBack()
    this.#draw()
  }

  #take() {
    this.#stop = this.#session.client.subscribe(this.#endpoint, (body, message) => this.#hold(body, message), {
      ack: true,
      prefetch: 1,
      timeout: TIMEOUT_MS,
      onError: (error) => {
        this.#stop = undefined
        this.#showProblem(error)
      },
    })
    this.#showProblem()
  }

  /**
   * Is the job's callback, which ends as the user decides.
   * @param {string | Uint8Array} body
   * @param {import('@hermod-broker/client').Message} message
   */
  #hold(body, message) {
    this.letGo() // so that no other job follows
    this.#feed.message(this.#endpoint, body, message, false)
    setText(this.#body, excerpt(body))
    return new Promise((resolve, reject) => {
      /** @param {string} outcome */
      const end = (outcome) => {
        this.#job = undefined
        if (this.#finish.matches(':focus') || this.#fail.matches(':focus')) this.#toggle.focus()
        this.#feed.notice('plain', outcome, `Job ${message.id} of ${this.#endpoint}.`)
        this.#draw()
      }
      this.#job = {
        finish: () => resolve(end('Marked done.')),
        fail: () => {
          end('Marked dead.')
          reject({ final: true, message: 'marked dead in the console' })
        },
        giveBack: () => {
          end('Given back.')
          reject({ giveBack: true })
        },
      }
      this.#draw()
    })
  }

  /** @param {Error} [error] None clears the last one. */
  #showProblem(error) {
    this.failed = !!error
    setText(this.#problem, error ? this.#session.explain(error) : '')
    this.#draw()
  }

  #draw() {
    if (this.#job) setStatus(this.#badge, 'warn', 'holding a job')
    else if (this.failed) setStatus(this.#badge, 'bad', 'refused')
    else setStatus(this.#badge, 'plain', this.#stop ? 'waiting for a job' : 'idle')
    setText(this.#toggle, this.#job ? 'Give back' : this.#stop ? 'Stop waiting' : 'Take a job')
    for (const part of [this.#body, this.#finish, this.#fail, this.#effects]) part.hidden = !this.#job
  }
}
