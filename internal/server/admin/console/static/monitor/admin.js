// The broker's admin API.

import { escapeTopic, request } from '../http.js'
import { PAGE_SIZE } from '../ui/table.js'

/**
 * @typedef {object} Stats
 * @property {number} time
 * @property {number} connections
 * @property {number} subscriptions
 * @property {number} subscriptions_behind
 * @property {number} received_messages
 * @property {number} delivered_messages
 * @property {number} received_bytes
 * @property {number} delivered_bytes
 * @property {number} losses
 * @property {Record<'bytes' | 'limit_bytes' | 'messages' | 'topics', number>} window the sum of all logs
 * @property {Record<'count' | 'waiting' | 'taken' | 'bytes', number>} queues
 * @property {Record<'values' | 'bytes' | 'limit_bytes', number>} state
 * @property {Record<'members' | 'watchers' | 'bytes' | 'limit_bytes', number>} presence
 * @property {Log[]} logs the default one first
 */

/** @typedef {{ name: string } & Record<'messages' | 'bytes' | 'limit_bytes' | 'retain_ms' | 'reach_ms' | 'lag_ms', number>} Log */
/** @typedef {{ path: string, subscribers: number, messages: number, bytes: number, taken?: number }} Topic */
/** @typedef {{ id: string, ts: number, body: string, binary?: boolean, state: 'waiting' | 'delayed' | 'running', try: number, reason?: string }} Job */
/** @typedef {Stats & { node: string, version: string, ready: boolean }} NodeStats */
/** @typedef {{ user?: string, jti?: string, topics?: string[], ttl?: number }} RevocationRequest */
/** @typedef {RevocationRequest & { id: string, issued_before: number }} Revocation */

/**
 * @typedef {object} Connection
 * @property {string} node
 * @property {string} door
 * @property {string} user
 * @property {string} address
 * @property {number} since
 * @property {number | null} expires
 * @property {{ path: string, behind: number }[]} subscriptions
 * @property {number} [unlisted]
 */

export const QUEUE_PREFIX = '/pull/'
export const DEAD_SUFFIX = '/dead'

export class Admin {
  key = ''

  /** @returns {Promise<Stats>} */
  stats() {
    return this.#call('GET', 'stats')
  }

  /**
   * @param {string} prefix
   * @param {string} after
   * @returns {Promise<{ topics: Topic[], next?: string }>}
   */
  topics(prefix, after) {
    return this.#list('topics', { prefix, after })
  }

  /**
   * @param {string} queue
   * @param {string} page
   * @returns {Promise<{ jobs: Job[], next?: string }>}
   */
  jobs(queue, page) {
    return this.#list(`jobs/${escapeTopic(queue)}`, { page })
  }

  /**
   * @param {string} queue
   * @returns {Promise<{ dropped: number }>}
   */
  emptyQueue(queue) {
    return this.#call('DELETE', `queues/${escapeTopic(queue)}`)
  }

  /**
   * @param {string} deadQueue
   * @param {string} [id] Without it, all of its jobs are moved.
   * @returns {Promise<{ moved: number }>}
   */
  requeue(deadQueue, id) {
    return this.#call('POST', `jobs/${escapeTopic(deadQueue)}`, { query: { requeue: '1', ...(id !== undefined && { id }) } })
  }

  /**
   * @param {{ user: string, path: string, page: string }} filter
   * @returns {Promise<{ connections: Connection[], next?: string, missing?: string[] }>}
   */
  connections(filter) {
    return this.#list('connections', filter)
  }

  /** @returns {Promise<{ nodes: NodeStats[], missing?: string[] }>} */
  nodes() {
    return this.#call('GET', 'nodes')
  }

  /**
   * @param {string} page
   * @returns {Promise<{ revocations: Revocation[], next?: string }>}
   */
  revocations(page) {
    return this.#list('revocations', { page })
  }

  /**
   * @param {RevocationRequest} revocation
   * @returns {Promise<Revocation>}
   */
  revoke(revocation) {
    return this.#call('POST', 'revocations', { body: JSON.stringify(revocation) })
  }

  /**
   * @param {string} id
   * @returns {Promise<Revocation>}
   */
  lift(id) {
    return this.#call('DELETE', `revocations/${encodeURIComponent(id)}`)
  }

  /**
   * @param {string} path
   * @param {Record<string, string>} parameters Empty ones are left out.
   */
  #list(path, parameters) {
    const given = Object.entries(parameters).filter(([, value]) => value)
    return this.#call('GET', path, { query: { ...Object.fromEntries(given), limit: String(PAGE_SIZE) } })
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {{ query?: Record<string, string>, body?: string }} [options]
   */
  async #call(method, path, options) {
    const response = await request(method, `/admin/${path}`, { bearer: this.key, ...options })
    return response.json()
  }
}
