// The tab for calls: making them, and the list of their answers.

import { byId, make, onSubmit, setStatus, setText, textIn, throttled } from '../ui/dom.js'
import { countOf, excerpt } from '../ui/format.js'

const KEPT = 10
const SHOWN_CHARACTERS = 4000

/** @param {import('./session.js').Session} session */
export function startCalls(session) {
  /** @type {Answer[]} newest first */
  const answers = []
  onSubmit('call-form', () => {
    // A call that is dropped from the list could no longer be cancelled.
    const oldest = answers.findLastIndex((answer) => answer.ended)
    const full = answers.length === KEPT && oldest < 0
    setText(byId('call-result'), full ? `${KEPT} calls are open. Cancel one first.` : '')
    if (full) return
    if (answers.length === KEPT) answers.splice(oldest, 1)[0].row.remove()
    answers.unshift(new Answer(session, textIn('call-queue'), byId('call-body', HTMLTextAreaElement).value))
    byId('answers').prepend(answers[0].row)
  })
  session.addEventListener('state', () => answers.forEach((answer) => answer.draw()))
}

/** One call, and its row in the list. */
class Answer {
  #session
  #call
  #badge = make('span', { class: 'badge', role: 'status' })
  #progress = make('span', { class: 'hint' })
  #cancel = make('button', { class: 'small' }, 'Cancel')
  #text = make('p', { class: 'stream' })
  #outcome = make('p', { class: 'outcome' })
  #try = 0
  #parts = 0
  #cancelling = false
  ended = false
  row

  /**
   * @param {import('./session.js').Session} session
   * @param {string} queue
   * @param {string} body
   */
  constructor(session, queue, body) {
    this.#session = session
    this.#call = session.client.call(queue, body)
    const about = make('div', { class: 'about' }, make('code', { class: 'topic' }, queue), this.#badge, this.#progress, this.#cancel)
    this.row = make('li', { tabindex: '-1' }, about, make('code', { class: 'hint request' }, excerpt(body)), this.#text, this.#outcome)
    this.#cancel.ariaLabel = `Cancel the call to ${queue}`
    this.#cancel.addEventListener('click', () => this.#askToCancel())
    this.draw()
    void this.#follow()
  }

  draw() {
    const { text, partial } = this.#call
    const progress = [this.#try > 1 && `try ${this.#try}`, this.#parts > 0 && countOf(this.#parts, 'part'), partial && 'some parts were lost']
    setText(this.#progress, progress.filter(Boolean).join(' · '))
    setText(this.#text, text.length > SHOWN_CHARACTERS ? `…${text.slice(-SHOWN_CHARACTERS)}` : text)
    if (this.ended) return
    if (!this.#session.connected) setStatus(this.#badge, 'warn', 'not connected')
    else if (this.#cancelling) setStatus(this.#badge, 'warn', 'cancelling')
    else if (this.#parts > 0) setStatus(this.#badge, 'accent', 'streaming')
    else setStatus(this.#badge, 'plain', 'waiting')
  }

  async #follow() {
    const drawSoon = throttled(() => this.draw())
    const parts = this.#call[Symbol.asyncIterator]()
    while (!(await parts.next()).done) {
      this.#parts = this.#call.try === this.#try ? this.#parts + 1 : 1
      this.#try = this.#call.try
      drawSoon()
    }
    try {
      this.#end('good', 'done', `Result: ${excerpt(await this.#call.result)}`)
    } catch (error) {
      const { code } = Object(error)
      if (code === 'cancelled') this.#end('plain', code, '')
      else if (code === 'closed' && this.#session.state !== 'refused') this.#end('warn', 'left', 'The token changed. The call may still run.')
      else this.#end('bad', code === 'failed' ? code : 'error', excerpt(this.#session.explain(error)))
    }
  }

  #askToCancel() {
    this.#cancelling = true
    this.draw()
    this.#call.cancel().catch((error) => {
      if (this.ended) return
      this.#cancelling = false
      setStatus(this.#outcome, 'bad', `Not cancelled: ${this.#session.explain(error)}`)
      this.draw()
    })
  }

  /**
   * @param {import('../ui/dom.js').Tone} tone
   * @param {string} state
   * @param {string} outcome
   */
  #end(tone, state, outcome) {
    this.ended = true
    setStatus(this.#badge, tone, state)
    setStatus(this.#outcome, tone, outcome)
    if (this.#cancel.matches(':focus')) this.row.focus()
    this.#cancel.remove()
    this.draw()
  }
}
