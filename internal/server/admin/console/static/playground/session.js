// The playground's connection, on the JavaScript client that the broker serves: its state, its switch and its token.

import { base, Refusal, request } from '../http.js'
import { byId, messageOf, onSubmit, setStatus, textIn } from '../ui/dom.js'
import { Plug } from './plug.js'

/** @type {typeof import('@hermod-broker/client')} */
const { Hermod } = await import(new URL('js/client.mjs', base).href)

/** @satisfies {Record<string, [import('../ui/dom.js').Tone, string]>} */
const STATES = {
  connecting: ['plain', 'Connecting…'],
  open: ['good', 'Connected'],
  guest: ['warn', 'No token'],
  away: ['warn', 'Reconnecting…'],
  off: ['plain', 'Switched off'],
  refused: ['bad', 'Refused'],
}

/**
 * Its events: `leaving` before the page gives up a socket, `client` once a new token has replaced
 * the client, `switch` when the switch has moved, and `state` after any change of state.
 */
export class Session extends EventTarget {
  #plug = new Plug()
  #switch = byId('link-switch', HTMLInputElement)
  #token = ''
  #wasAway = false
  #needsToken = false
  client = this.#connect()

  constructor() {
    super()
    this.#switch.addEventListener('change', () => this.#onSwitch())
    addEventListener('pagehide', () => this.#emit('leaving'))
    byId('token-toggle').addEventListener('click', () => {
      this.#showPrompt(byId('token-toggle').ariaExpanded !== 'true')
      byId('token').focus()
    })
    onSubmit('token-form', () => this.#useToken(textIn('token')))
  }

  /** @returns {keyof typeof STATES} */
  get state() {
    if (!this.#switch.checked) return 'off'
    if (this.client.state === 'closed') return 'refused'
    if (this.client.state === 'open') return this.#needsToken ? 'guest' : 'open'
    return this.#wasAway ? 'away' : 'connecting'
  }

  get connected() {
    return this.state === 'open' || this.state === 'guest'
  }

  switchOn() {
    if (!this.#switch.checked) this.#switch.click()
  }

  /**
   * Sends on the socket or, while the switch is off, by POST. Resolves to the id.
   * @param {string} endpoint
   * @param {string} body
   */
  async send(endpoint, body) {
    try {
      if (this.state !== 'off') return (await this.client.send(endpoint, body)).id
      const [, path, query] = /** @type {string[]} */ (/([^?#]*)([^#]*)/.exec(endpoint))
      const response = await request('POST', path, { bearer: this.#token, body, query })
      return String(response.headers.get('Hermod-Id'))
    } catch (cause) {
      const sentence = this.explain(cause)
      if (this.#isAboutToken(cause)) byId('token').focus()
      throw new Error(sentence, { cause })
    }
  }

  /**
   * Puts an error into words, and asks for a token if that would help.
   * @param {unknown} error
   */
  explain(error) {
    if (!this.#isAboutToken(error)) return messageOf(error)
    this.#showPrompt(true)
    return this.#token ? 'The broker refused the token.' : 'The broker needs a token for this.'
  }

  /** @param {unknown} error */
  #isAboutToken(error) {
    if (error instanceof Refusal) return error.status === 401
    const { code } = Object(error)
    return code === 'unauthorized' || (code === 'closed' && this.#needsToken)
  }

  #connect() {
    const client = new Hermod(base, { token: this.#token || undefined, WebSocket: this.#plug.WebSocket })
    client.on('state', (state) => {
      if (client !== this.client || (state === 'closed' && !this.#needsToken)) return // a refusal's error follows
      this.#wasAway = true
      this.#draw()
    })
    client.on('error', (error) => {
      if (client !== this.client) return
      if (error.code === 'unavailable') this.#wasAway = true
      if (error.code === 'unauthorized' || client.state === 'closed') this.#askForToken(error)
      this.#draw()
    })
    return client
  }

  /** @param {Error} error */
  #askForToken(error) {
    if (this.#needsToken) return
    this.#needsToken = true
    const reason = this.#token ? `The broker refused the token: ${error.message}.` : 'The broker needs a token. “hermod token” makes one.'
    setStatus(byId('token-reason'), this.#token ? 'bad' : 'warn', reason)
    this.#showPrompt(true)
    if (byId('token-toggle').matches(':focus')) byId('token').focus()
  }

  /** @param {boolean} shown */
  #showPrompt(shown) {
    byId('token-form').hidden = !shown
    byId('token-toggle').ariaExpanded = String(shown)
  }

  /** Replaces the client, whose token is fixed when it is made. @param {string} token */
  #useToken(token) {
    this.#emit('leaving')
    this.#token = token
    this.#wasAway = this.#needsToken = false
    void this.client.close()
    this.client = this.#connect()
    setStatus(byId('token-reason'), 'plain', 'The playground connects with this token, and does not store it.')
    this.#showPrompt(false)
    byId('token-toggle').focus()
    this.#emit('client')
    this.#draw()
  }

  #onSwitch() {
    if (this.#switch.checked) {
      this.#plug.in = true
    } else {
      // A job that is still held when the socket drops counts as failed, so its answer goes first.
      this.#emit('leaving')
      setTimeout(() => (this.#plug.in = this.#switch.checked))
    }
    this.#emit('switch')
    this.#draw()
  }

  #draw() {
    const [tone, text] = STATES[this.state]
    setStatus(byId('link-state'), tone, text)
    this.#emit('state')
  }

  /** @param {'leaving' | 'client' | 'switch' | 'state'} name */
  #emit(name) {
    this.dispatchEvent(new Event(name))
  }
}
