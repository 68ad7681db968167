/** @import { Member, Value } from '../client.mjs' */
/** @import { Envelope } from './envelope.mjs' */
/** @import { Listener, Subscription } from './subscription.mjs' */
import { toMessage } from './envelope.mjs'
import { invoke } from './handlers.mjs'

const COPIES_PER_MS = 1000 // far fewer entries than a Map can copy in that time

/**
 * Turns a subscription into one to /get or /who, which keeps a map of the values or members.
 * What comes before an ok is held back until then, so the map is always whole,
 * and a cut in a listing leaves no trace.
 * @param {Subscription} sub @param {boolean} isWho
 */
export function keepValues(sub, isWho) {
  const { confirm } = sub
  const values = /** @type {Map<string, Partial<Value & Member>>} */ (new Map())
  let changed = /** @type {Set<string>} */ (new Set()) // since the watchers were last called
  let listing = /** @type {Envelope[]} */ ([])
  let replacing = !sub.backlog // the next listing has all values, and not only changes
  let loaded = false

  /** @param {Listener} listener @param {Iterable<string>} topics */
  const show = ({ onChange }, topics) => onChange && invoke(onChange, new Map(values), new Set(topics))

  function showChanges() {
    if (loaded && !changed.size) return
    const topics = changed
    changed = new Set()
    loaded = true
    sub.eachListener((listener) => show(listener, topics))
  }

  /** @param {Envelope} envelope */
  function apply(envelope) {
    const { body, member } = envelope
    const { topic, gone, id, ts, ...from } = toMessage(envelope)
    const key = member ?? topic
    const old = values.get(key)
    // A listing can run ahead of its ok's position, and after a reconnect it has all members again.
    if (isWho ? !gone && typeof old?.body === typeof body && `${old?.body}` === `${body}` : old?.id === id) return
    if (gone ? values.delete(key) : values.set(key, { body, ...(isWho ? { topic } : { id, ts }), ...from })) {
      // Each message is a task of its own, so only a timer can gather a burst into one copy.
      if (!changed.size) setTimeout(showChanges, values.size / COPIES_PER_MS)
      changed.add(key)
    }
    sub.run(envelope)
  }

  sub.onStart = () => void (listing = [])

  sub.deliver = (envelope) => {
    if (!sub.ready) return void listing.push(envelope)
    sub.advance(envelope.id)
    apply(envelope)
  }

  sub.confirm = (ok) => {
    const staying = new Set(listing.map(({ member }) => member))
    if (replacing) for (const key of values.keys()) if (!staying.has(key) && values.delete(key)) changed.add(key)
    replacing = isWho
    listing.splice(0).forEach(apply)
    showChanges()
    confirm(ok)
  }

  sub.reset = () => {
    sub.position = sub.backlog = ''
    sub.ready = false
    listing = []
    replacing = true
  }

  sub.catchUp = (listener) => {
    if (loaded) show(listener, values.keys())
    if (replacing) return
    for (const [topic, { body, ...value }] of values) if (sub.listeners.has(listener)) invoke(listener.callback, body, { ...value, topic })
  }
}
