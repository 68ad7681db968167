// The client of the Hermod message broker, for browsers, Node and React Native. This file is the
// public API, and src/ does the work. React Native has no URL parser, TextDecoder or crypto, so no module may need them.

import { call } from './src/calls.mjs'
import { connect } from './src/connection.mjs'
import { endpointOf, parseEndpoint } from './src/endpoint.mjs'
import { ignore, newError } from './src/errors.mjs'
import { createReport, invoke } from './src/handlers.mjs'
import { randomId } from './src/ids.mjs'
import { join } from './src/membership.mjs'
import { readPage } from './src/pages.mjs'
import { createSends } from './src/sends.mjs'
import { createSubscriptions } from './src/subscriptions.mjs'
import { defaultURL, socketURL } from './src/urls.mjs'

/** @typedef {'connecting' | 'open' | 'closed'} State */
/** @typedef {Error & { code: string, endpoint?: string }} HermodError */
/** @typedef {{ endpoint: string, reason: string, message: string }} Loss */
/** @typedef {string | null | undefined} Token */
/** @typedef {{ partial: boolean }} Ready */
/** @typedef {{ state: State, lost: Loss, error: HermodError }} Events */
/** @typedef {(body: string | Uint8Array, message: Message) => unknown} Callback */
/** @typedef {{ body: string | Uint8Array, id: string, ts: number, from?: string }} Value */
/** @typedef {(values: Map<string, Value>, changed: Set<string>) => unknown} WatchCallback */
/** @typedef {{ body: string | Uint8Array, topic: string, from?: string }} Member */
/** @typedef {(members: Map<string, Member>, changed: Set<string>) => unknown} WhoCallback */
/** @typedef {(body: string | Uint8Array, job: Job) => unknown} WorkCallback For a call it returns the result: a string, bytes or nothing. */
/** @typedef {CallControls & AsyncIterable<string | Uint8Array>} Call Yields the parts, and stops without an error at any end. */
/** @typedef {{ endpoints: string[] }} TokenRequest The paths that the client has or wants, unescaped as a token grants them. */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {number} ts When the broker took it in, in Unix milliseconds.
 * @property {string} topic Where it was sent, which may be below the subscribed topic.
 * @property {string} [from] The `sub` of its sender's token.
 * @property {number} [try] Which try of an acknowledged job this is, from 1.
 * @property {string} [reason] Why a job in a dead queue failed last.
 * @property {boolean} [gone] On `/get/`, the topic's value was deleted or has expired.
 */

/**
 * @typedef {object} Options
 * @property {string | ((request: TokenRequest) => Token | Promise<Token>)} [token] A function is called for each connection
 * and renewal, and after a `forbidden`. It returns nothing for a guest. If it answers for another user, the sends that wait fail.
 * @property {new (url: string) => object} [WebSocket] For where there is no global one, as in Node 20.
 */

/**
 * @typedef {object} SubscribeOptions
 * @property {(ready: Ready) => unknown} [onReady] Subscribed and caught up. Called again after each reconnect.
 * `partial` says that `last` or `latest` asked for messages that may have left the broker's window.
 * @property {(loss: Loss) => unknown} [onLost] Messages are missing. The subscription goes on.
 * @property {(error: HermodError) => unknown} [onError] The subscription was refused or has ended.
 * @property {string} [after] Start after the message with this id.
 * @property {number | string | Date} [since] Start at this time.
 * @property {number} [last] Start with this many of the newest messages.
 * @property {boolean} [latest] Start with the newest message of each topic.
 * @property {boolean} [echo] On a bus, get this client's own messages too.
 * @property {boolean} [ack] On a queue, a job is done once the callback resolves, and is retried if it throws.
 * The error's message is the reason. With `delay` it sets the pause, and with `final: true` the job is dead at once.
 * With `false` it is done once it is sent, and a crash or a broken connection loses it.
 * @property {number} [prefetch] How many jobs may run at once, those from before a reconnect included.
 * @property {number} [timeout] The milliseconds after which a silent worker loses its job.
 */

/**
 * Give one of `after`, `since`, `last` and `latest`.
 * @typedef {object} HistoryOptions
 * @property {string} [after] A message's id, or the `next` of a page.
 * @property {number | string | Date} [since]
 * @property {number} [last] This many of the newest, up to 1,000. With 0, the page only has the present position.
 * @property {boolean} [latest] The newest message of each topic.
 * @property {string} [before] With `last`, the id of a message that all are older than, to scroll back.
 * @property {number} [limit] Without `last`, the most messages in the page: 100 by default, and up to 1,000.
 */

/**
 * @typedef {object} Page
 * @property {(Message & { body: string | Uint8Array })[]} messages Oldest first.
 * @property {string} next The position to pass as `after`.
 * @property {boolean} more Newer messages are held or, with `last`, older ones.
 * @property {'expired' | 'reset'} [lost] Messages are missing before these.
 * @property {boolean} [partial] `last` or `latest` asked for messages that may have left the broker's window.
 */

/**
 * @typedef {object} SendOptions
 * @property {string} [key] Sends with the same key within two minutes count once.
 * @property {number} [delay] On a queue, the milliseconds before which no worker gets the job.
 * @property {number} [tries] On a queue, after how many failures the job is dead, in place of five.
 */

/**
 * @typedef {object} SetOptions
 * @property {number} [ttl] The milliseconds after which the value is deleted.
 * @property {string | null} [ifId] Fail with `conflict` unless the present value has this id or, for `null`, there is none.
 */

/**
 * @typedef {object} DeleteOptions
 * @property {boolean} [tree] Delete the values of all topics below too.
 * @property {string | null} [ifId] As for a set.
 */

/**
 * @typedef {object} WatchOptions
 * @property {(error: HermodError) => unknown} [onError] It was refused or has ended.
 */

/**
 * @typedef {object} Membership
 * @property {(body: string | ArrayBuffer | ArrayBufferView) => void} update Replaces the body. Throws as `join` does.
 * @property {() => void} leave
 */

/**
 * @typedef {object} WorkOptions
 * @property {number} [concurrency] How many callbacks may run at once, across reconnects. One by default.
 * @property {number} [timeout] The milliseconds after which a silent worker loses its job.
 * @property {(error: HermodError) => unknown} [onError] It was refused or has ended.
 */

/**
 * @typedef {object} JobControls
 * @property {number} try From 1.
 * @property {AbortSignal} signal Aborts when the job is cancelled or no longer this worker's. Its result is then dropped.
 * @property {(part: string | ArrayBuffer | ArrayBufferView) => void} write Sends the caller a part. If the job is no call, it does nothing.
 */

/** @typedef {Message & JobControls} Job */

/**
 * @typedef {object} Worker
 * @property {() => Promise<void>} drain Takes no more jobs, and resolves once the running ones are answered.
 */

/**
 * @typedef {object} CallOptions
 * @property {string} [key] 16 to 64 random URL-safe characters, by which `resume` finds the call. Without it, one is made up.
 * @property {number} [wait] The milliseconds for which a try may wait for a worker: 30000 by default, and 0 for no limit.
 * @property {string} [for] Another user who may read and cancel the call.
 * @property {number} [delay] The milliseconds before which no worker gets it.
 * @property {number} [tries] After how many failures it has failed, in place of five.
 */

/**
 * @typedef {object} CallControls
 * @property {string} key
 * @property {string} text The text parts so far. It starts again with a higher try.
 * @property {number} try The try that `text` and the latest part belong to, or 0 before any.
 * @property {boolean} partial Parts of this try were lost. The result is still whole.
 * @property {Promise<string | Uint8Array>} result Rejects with the code `failed` or `cancelled`, or as a send does.
 * @property {() => Promise<void>} cancel Ends the call, for its worker too.
 * @property {() => void} leave Only stops listening. `result` then rejects with `closed`.
 */

/** A connection to a broker that reconnects, resumes its subscriptions and resends by itself. */
class Hermod {
  /** @type {import('./src/handlers.mjs').Handlers} */
  #handlers = { state: new Set(), lost: new Set(), error: new Set() }
  #connection
  #addSend
  #subscriptions

  /**
   * @param {string | URL | readonly (string | URL)[]} [url] The broker's base, or several to fail over among.
   * In a page it defaults to where this script came from.
   * @param {Options} [options]
   */
  constructor(url = defaultURL(), { token, WebSocket = globalThis.WebSocket } = {}) {
    const clientId = randomId()
    const urls = [url ?? []].flat().map((base) => socketURL(base, clientId))
    if (!urls.length) throw newError('bad_request', "give the broker's URL")
    if (!WebSocket) throw newError('bad_request', 'there is no global WebSocket: pass { WebSocket } from ws')
    this.#connection = connect(urls, clientId, token, WebSocket, createReport(this.#handlers), (state) => {
      // A handler may close the client, and later handlers must not then hear the older state last.
      for (const handler of [...this.#handlers.state]) if (state === this.state) invoke(handler, state)
    })
    const [addSend, holdSends] = createSends(this.#connection)
    this.#addSend = addSend
    this.#subscriptions = createSubscriptions(this.#connection, holdSends)
    bindMembers(this)
  }

  /** @returns {State} */
  get state() {
    return this.#connection.state
  }

  /**
   * Losses and errors that no handler hears are logged to the console.
   * @template {keyof Events} E
   * @param {E} event
   * @param {(value: Events[E]) => unknown} handler
   * @returns {() => void} Removes the handler.
   */
  on(event, handler) {
    const handlers = this.#handlers[event]
    if (!handlers) throw newError('bad_request', `there is no event ${event}: use state, lost or error`)
    handlers.add(handler)
    return () => void handlers.delete(handler)
  }

  /**
   * @param {string} endpoint `/sub/`, `/bus/`, `/pull/` or `/get/` and a topic, spelled as in a URL. Its query may hold options.
   * @param {Callback} callback
   * @param {SubscribeOptions} [options]
   * @returns {() => void} Stops this listener.
   */
  subscribe(endpoint, callback, options = {}) {
    return this.#listen(endpoint, { ...options, callback })
  }

  /**
   * @param {string} endpoint
   * @param {Callback} [callback] Without it, all of the endpoint's listeners stop.
   */
  unsubscribe(endpoint, callback) {
    this.#subscriptions.remove(parseEndpoint(endpoint)?.path ?? '', callback)
  }

  /**
   * @param {string} endpoint `/pub/`, `/bus/`, `/push/` or `/set/` and a topic, spelled as in a URL.
   * Its query may hold the options, and the parameters of `/set/`.
   * @param {string | ArrayBuffer | ArrayBufferView} body
   * @param {SendOptions} [options]
   * @returns {Promise<{ id: string }>} Resolves once the broker has the message.
   */
  send(endpoint, body, options) {
    return this.#send(endpoint, body, options)
  }

  /**
   * @param {string} topic
   * @param {string | ArrayBuffer | ArrayBufferView} body
   * @param {SetOptions} [options]
   * @returns {Promise<{ id: string }>}
   */
  set(topic, body, { ttl, ifId } = {}) {
    return this.#send(endpointOf('set', topic), body, { ttl, if: ifId === null ? 'none' : ifId })
  }

  /**
   * Sees every set that was answered before this call, on any node.
   * @param {string} topic
   * @returns {Promise<Value | undefined>}
   */
  async get(topic) {
    // Only a page has a value's time and sender. A topic sorts before those below it.
    const { values } = await readPage(this.#connection, this.#parse(endpointOf('get', topic), 'get', { tree: 1, limit: 1 }))
    const { topic: found, ...value } = values[0] ?? {}
    return found === topic ? value : undefined
  }

  /**
   * Reads a page of what was sent, without subscribing.
   * @param {string} endpoint `/sub/` or `/bus/` and a topic, spelled as in a URL. Its query may hold the options.
   * @param {HistoryOptions} [options]
   * @returns {Promise<Page>}
   */
  async history(endpoint, options) {
    return readPage(this.#connection, this.#parse(endpoint, 'sub|bus', options))
  }

  /**
   * @param {string} topic
   * @param {DeleteOptions} [options]
   * @returns {Promise<{ id: string }>}
   */
  delete(topic, { tree, ifId } = {}) {
    return this.#send(endpointOf('set', topic), '', { delete: 1, tree: tree ? 1 : 0, if: ifId === null ? 'none' : ifId })
  }

  /**
   * @param {string} topic
   * @param {WatchCallback} callback Gets a new Map with the values of the topic and all below it, at first and after changes.
   * @param {WatchOptions} [options]
   * @returns {() => void} Stops this watcher.
   */
  watch(topic, callback, { onError } = {}) {
    return this.#listen(endpointOf('get', topic), { onChange: callback, onError })
  }

  /**
   * Makes this client a member, across reconnects. It throws if the topic or the body cannot be sent.
   * @param {string} topic
   * @param {string | ArrayBuffer | ArrayBufferView} [body] What watchers see of it: up to 4 KiB.
   * @param {WatchOptions} [options]
   * @returns {Membership}
   */
  join(topic, body = '', { onError } = {}) {
    return join(this.#connection, this.#subscriptions, this.#parse(endpointOf('join', topic), 'join'), body, onError)
  }

  /**
   * @param {string} topic
   * @param {WhoCallback} callback Gets a new Map with the members of the topic and all below it, at first and after changes.
   * @param {WatchOptions} [options]
   * @returns {() => void} Stops this watcher.
   */
  who(topic, callback, { onError } = {}) {
    return this.#listen(endpointOf('who', topic), { onChange: callback, onError }, 'who')
  }

  /**
   * Runs a queue's jobs and calls, and keeps them through reconnects. What the callback throws fails the try, as with `subscribe`.
   * @param {string} queue
   * @param {WorkCallback} callback
   * @param {WorkOptions} [options]
   * @returns {Worker}
   */
  work(queue, callback, { concurrency, timeout, onError } = {}) {
    let /** @type {import('./src/worker.mjs').Worker | undefined} */ worker
    const listener = { work: callback, prefetch: concurrency, timeout, onError }
    const stop = this.#listen(endpointOf('pull', queue), listener, 'pull', (sub) => (worker = sub.worker))
    return {
      async drain() {
        await stop() // by then, a callback that has called this is among the started ones
        await Promise.all(worker?.started ?? [])
      },
    }
  }

  /**
   * Pushes a job, and follows its worker's answer across reconnects.
   * @param {string} queue
   * @param {string | ArrayBuffer | ArrayBufferView} [body]
   * @param {CallOptions} [options]
   * @returns {Call}
   */
  call(queue, body = '', options = {}) {
    const key = options.key ?? randomId()
    return this.#call(queue, key, options, body)
  }

  /**
   * Follows an earlier call from its start, as after a reload.
   * @param {string} queue
   * @param {string} key
   * @returns {Call}
   */
  resume(queue, key) {
    return this.#call(queue, key)
  }

  /**
   * Drops a job of this user that is waiting or delayed. Rejects with `not_found` if there is none.
   * @param {string} queue
   * @param {string} id
   * @returns {Promise<void>}
   */
  async cancelJob(queue, id) {
    await this.#send(endpointOf('push', queue), '', { id }, '/multi/cancel')
  }

  /**
   * Asks the token function now, as after a login or a change of rights.
   * @returns {Promise<void>} Resolves once later requests have the new token. Rejects if there is none to be had, or the broker refuses it.
   */
  async refresh() {
    if (this.state === 'closed') throw newError('closed', 'the client is closed')
    await this.#connection.refresh()
  }

  /**
   * Ends the client for good. Sends that have no answer yet fail with `closed`.
   * @returns {Promise<void>} Resolves once the jobs that have finished are answered. It does not wait for those that still run.
   */
  close() {
    return this.#connection.close()
  }

  /**
   * @param {string} endpoint @param {import('./src/subscription.mjs').Listener} listener @param {string} [routes]
   * @param {(sub: import('./src/subscription.mjs').Subscription) => void} [prepare]
   */
  #listen(endpoint, listener, routes = 'sub|bus|pull|get', prepare) {
    try {
      return this.#subscriptions.add(this.#parse(endpoint, routes, listener), listener, prepare)
    } catch (error) {
      queueMicrotask(() => this.#connection.report(error, [listener.onError]))
      return ignore
    }
  }

  /** @param {string} endpoint @param {unknown} body @param {object} [options] @param {string} [verb] @returns {Promise<{ id: string }>} */
  #send(endpoint, body, options, verb) {
    return new Promise((resolve, reject) => this.#addSend(this.#parse(endpoint, 'pub|bus|push|set', options), body, resolve, reject, verb))
  }

  /** @param {string} queue @param {string} key @param {CallOptions} [options] @param {unknown} [body] */
  #call(queue, key, options, body) {
    return call(this.#connection, this.#addSend, this.#subscriptions, () => this.#parse(endpointOf('call', queue), 'call', { ...options, key }), key, body)
  }

  /** Throws if the request cannot be made. @param {string} endpoint @param {string} routes @param {object} [options] */
  #parse(endpoint, routes, options) {
    if (this.state === 'closed') throw newError('closed', 'the client is closed', endpoint)
    const target = parseEndpoint(endpoint, options)
    if (!target) throw newError('bad_request', 'bad escape: write % as %25', endpoint)
    if (!RegExp(`^/(${routes})/.`).test(target.path)) throw newError('bad_request', `expected /(${routes})/TOPIC`, endpoint)
    return target
  }
}

/**
 * Vue and Alpine wrap their state in a Proxy. Unbound members would get the proxy as `this`, and it has no private fields.
 * @param {any} client
 */
function bindMembers(client) {
  for (const [name, { get }] of Object.entries(Object.getOwnPropertyDescriptors(Hermod.prototype))) {
    const bound = get ? { get: get.bind(client) } : { value: client[name].bind(client), writable: true }
    if (name !== 'constructor') Object.defineProperty(client, name, { ...bound, configurable: true })
  }
}

export { Hermod, Hermod as default }
