// The list of what has arrived, newest first. However fast messages come, it keeps a fixed
// number of them and draws at most ten times a second.

import { byId, make, setText, throttled } from '../ui/dom.js'
import { clock, count, countOf, moment, preview } from '../ui/format.js'

const KEPT = 100

export class Feed {
  #list = byId('feed')
  /** @type {(() => HTMLElement)[]} makers of the rows not yet drawn, oldest first */
  #undrawn = []
  #received = 0
  #losses = 0
  #paused = false
  #drawSoon = throttled(() => this.#draw())

  constructor() {
    const pause = byId('feed-pause')
    pause.addEventListener('click', () => {
      this.#paused = !this.#paused
      pause.ariaPressed = String(this.#paused)
      this.#draw()
    })
    byId('feed-clear').addEventListener('click', () => {
      this.#undrawn = []
      this.#received = this.#losses = 0
      this.#list.replaceChildren()
      byId('feed-gap').hidden = true
      this.#draw()
    })
    byId('feed-gap-dismiss').addEventListener('click', () => {
      byId('feed-gap').hidden = true
      pause.focus()
    })
  }

  /**
   * @param {string} endpoint of the subscription that got it
   * @param {string | Uint8Array} body
   * @param {import('@hermod-broker/client').Message} message
   * @param {boolean} replayed
   */
  message(endpoint, body, { id, ts, topic, from, gone }, replayed) {
    const { text, note } = gone ? { text: '', note: 'deleted' } : preview(body)
    this.#received++
    this.#add(() => {
      const about = make(
        'p',
        { class: 'about' },
        make('code', { class: 'topic' }, topic),
        make('bdi', { class: 'hint' }, from ? `on ${endpoint} from ${from}` : `on ${endpoint}`),
        replayed ? make('span', { class: 'badge', 'data-tone': 'warn' }, 'replayed') : '',
        note && make('span', { class: 'badge' }, note),
      )
      return make('li', {}, time(ts), about, make('span', { class: 'id' }, id), make('code', { class: 'body' }, text))
    })
  }

  /** @param {import('@hermod-broker/client').Loss} loss */
  loss({ endpoint, reason, message }) {
    this.#losses++
    this.gap('bad', `Lost on ${endpoint} (${reason}).`, `${message.charAt(0).toUpperCase()}${message.slice(1)}.`)
  }

  /**
   * Says that messages may be missing. The notice also stays above the list, since a flood would soon push it out.
   * @param {import('../ui/dom.js').Tone} tone
   * @param {string} title
   * @param {string} detail
   */
  gap(tone, title, detail) {
    this.notice(tone, title, detail)
    setText(byId('feed-gap-text'), `${moment(Date.now())} · ${title}`)
    byId('feed-gap').dataset.tone = tone
    byId('feed-gap').hidden = false
  }

  /**
   * @param {import('../ui/dom.js').Tone} tone
   * @param {string} title
   * @param {string} detail
   */
  notice(tone, title, detail) {
    const now = Date.now()
    setText(byId('feed-news'), `${title} ${detail}`)
    this.#add(() =>
      make('li', { class: 'notice', 'data-tone': tone }, time(now), make('p', {}, make('b', {}, title), ' ', detail)),
    )
  }

  /** @param {() => HTMLElement} makeRow */
  #add(makeRow) {
    if (this.#undrawn.push(makeRow) > KEPT) this.#undrawn.shift()
    this.#drawSoon()
  }

  #draw() {
    const tally = [
      this.#received > 0 && `${count(this.#received)} received`,
      this.#received > KEPT && `newest ${KEPT} kept`,
      this.#losses > 0 && countOf(this.#losses, 'loss', 'losses'),
    ]
    setText(byId('feed-tally'), tally.filter(Boolean).join(' · '))
    if (this.#paused) return
    const rows = this.#undrawn.splice(0).map((makeRow) => makeRow())
    this.#list.prepend(...rows.reverse())
    for (const old of [...this.#list.children].slice(KEPT)) old.remove()
  }
}

/** @param {number} ms */
function time(ms) {
  return make('time', { datetime: new Date(ms).toISOString() }, clock(ms))
}
