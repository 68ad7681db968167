// The cards of figures and charts.

import { Chart } from './chart.js'
import { byId, setText } from '../ui/dom.js'
import { compact, count, duration, size } from '../ui/format.js'

/** @typedef {import('./admin.js').Stats} Stats */

const COUNTERS = /** @type {const} */ (['received_messages', 'delivered_messages', 'received_bytes', 'delivered_bytes'])

export class Gauges {
  #connections = new Chart(byId('connections-chart'), ['connections'])
  #rates = new Chart(byId('rates-chart'), ['messages in', 'messages out'])
  #jobs = new Chart(byId('jobs-chart'), ['jobs waiting', 'jobs taken'])
  /** @type {Stats | undefined} */
  #previous

  /** @param {Stats} stats */
  show(stats) {
    const { time, window, logs, queues, state, presence } = stats
    this.#connections.add(time, stats.connections)
    this.#jobs.add(time, queues.waiting, queues.taken)
    fill({
      'connection-count': count(stats.connections),
      'subscription-count': count(stats.subscriptions),
      'readers-behind': count(stats.subscriptions_behind),
      'value-count': count(state.values),
      'member-count': count(presence.members),
      'presence-watchers': count(presence.watchers),
      'window-messages': count(window.messages),
      'window-topics': count(window.topics),
      losses: count(stats.losses),
      'jobs-waiting': compact(queues.waiting),
      'jobs-taken': compact(queues.taken),
      'queue-count': count(queues.count),
      'queue-bytes': size(queues.bytes),
    })
    showShare('window-bytes', window.bytes, window.limit_bytes, size)
    showShare('window-reach', logs[0].reach_ms, logs[0].retain_ms, duration)
    setText(byId('window-reach-title'), logs.length > 1 ? 'Default log' : 'Reach')
    showShare('value-bytes', state.bytes, state.limit_bytes, size)
    showShare('member-bytes', presence.bytes, presence.limit_bytes, size)
    if (this.#previous) this.#showRates(this.#previous, stats)
    this.#previous = stats
  }

  /**
   * @param {Stats} before
   * @param {Stats} now
   */
  #showRates(before, now) {
    const seconds = (now.time - before.time) / 1000
    const rates = COUNTERS.map((counter) => (now[counter] - before[counter]) / seconds)
    const restarted = rates.some((rate) => rate < 0)
    if (seconds <= 0 || restarted) return
    const [messagesIn, messagesOut, bytesIn, bytesOut] = rates
    this.#rates.add(now.time, messagesIn, messagesOut)
    fill({
      'rate-in': compact(messagesIn),
      'rate-out': compact(messagesOut),
      'bytes-in': `${size(bytesIn)}/s`,
      'bytes-out': `${size(bytesOut)}/s`,
    })
  }
}

/** @param {Record<string, string>} texts by the id of their element */
function fill(texts) {
  for (const [id, text] of Object.entries(texts)) setText(byId(id), text)
}

/**
 * @param {string} id
 * @param {number} used
 * @param {number} limit
 * @param {(n: number) => string} format
 */
function showShare(id, used, limit, format) {
  byId(id, HTMLProgressElement).value = limit > 0 ? used / limit : 0
  setText(byId(`${id}-text`), limit > 0 ? `${format(used)} of ${format(limit)}` : 'none kept')
}
