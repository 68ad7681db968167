// The Broker section: getting the admin key, and asking for figures while it is good.

import { Refusal } from '../http.js'
import { byId, onSubmit, setStatus, setText } from '../ui/dom.js'
import { Admin } from './admin.js'
import { Gauges } from './gauges.js'
import { startPanels } from './panels.js'

const POLL_EVERY_MS = 1000
const STORED_KEY = `hermod-admin-key ${location.pathname}`

/** @satisfies {Record<string, [import('../ui/dom.js').Tone, string]>} */
const STATES = {
  locked: ['plain', 'Locked'],
  refused: ['bad', 'Locked'],
  asking: ['plain', 'Checking the key'],
  live: ['good', 'Live'],
  away: ['warn', 'The broker is not answering. Trying again…'],
  failing: ['warn', 'The broker has no figures to give: '],
}

const admin = new Admin()
const gauges = new Gauges()
const panels = startPanels(admin)
let polling = new AbortController()

export function startMonitor() {
  const field = byId('key', HTMLInputElement)
  onSubmit('key-form', () => {
    useKey(field.value.trim())
    field.value = ''
  })
  byId('key-forget').addEventListener('click', () => {
    useKey('')
    field.focus()
  })
  addEventListener('hashchange', () => {
    const key = takeKeyFromAddress()
    if (key) useKey(key)
  })
  useKey(takeKeyFromAddress() ?? storage()?.getItem(STORED_KEY) ?? '')
}

/** Removes the key from the address bar, where it would be seen, copied and bookmarked. */
function takeKeyFromAddress() {
  const key = new URLSearchParams(location.hash.slice(1)).get('key')
  if (key !== null) history.replaceState(null, '', location.pathname + location.search)
  return key
}

/** This tab's storage, unless the browser is set to refuse it. */
function storage() {
  try {
    return sessionStorage
  } catch {
    return undefined
  }
}

/** @param {string} key empty to lock the section */
function useKey(key) {
  polling.abort()
  polling = new AbortController()
  admin.key = key
  panels.clear()
  storage()?.setItem(STORED_KEY, key)
  show(key ? 'asking' : 'locked')
  if (!key) return
  const { signal } = polling
  // Apart, since a list waits for the slowest node, and the charts should not.
  void repeat(signal, () => loadStats(signal))
  void repeat(signal, () => document.hidden || panels.load())
}

/**
 * @param {AbortSignal} signal
 * @param {() => unknown} step
 */
async function repeat(signal, step) {
  while (!signal.aborted) {
    await step()
    await new Promise((resolve) => setTimeout(resolve, POLL_EVERY_MS))
  }
}

/** @param {AbortSignal} signal */
async function loadStats(signal) {
  try {
    const stats = await admin.stats()
    if (signal.aborted) return
    gauges.show(stats)
    show('live')
  } catch (error) {
    if (signal.aborted) return
    if (!(error instanceof Refusal)) return show('away')
    if (error.status !== 401 && error.status !== 403) return show('failing', error.message)
    useKey('')
    show('refused')
  }
}

/**
 * @param {keyof typeof STATES} state
 * @param {string} [detail]
 */
function show(state, detail = '') {
  const unlocked = state === 'live' || state === 'away' || state === 'failing'
  const [tone, text] = STATES[state]
  const losesFocus = byId(unlocked ? 'key-form' : 'figures').contains(document.activeElement)
  byId('monitor').dataset.state = state
  setStatus(byId('monitor-state'), tone, text + detail)
  byId('key-form').hidden = unlocked
  byId('figures').hidden = byId('key-forget').hidden = !unlocked
  if (losesFocus) byId(unlocked ? 'monitor-title' : 'key').focus()
  const refusal = 'The broker refused that key. Unless it is given one, it makes a new key each time it starts.'
  setText(byId('key-error'), state === 'refused' ? refusal : '')
}
