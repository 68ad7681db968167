'use client'
// React hooks for the client. A hook that is given no topic does nothing, and on a server all return their first state.

/** @import { Call, CallOptions, HermodError, Loss, Member, Membership, Message, Options, State, Token, Value } from './client.mjs' */
import { createElement, useCallback, useEffect, useMemo, useRef, useSyncExternalStore } from 'react'
import { Hermod } from './client.mjs'
import { ignore, newError } from './src/errors.mjs'
import { Context, savedCall, useFeed, useLatest, useScopedState, useSharedClient } from './src/hooks.mjs'
import { CONNECTING, shareClient } from './src/shared-client.mjs'
import { userOf } from './src/tokens.mjs'

/** @typedef {string | null | undefined | false} Name A topic or an endpoint, or none to pause the hook. */
/** @typedef {Message & { body: string | Uint8Array }} Received */

/**
 * @typedef {object} ProviderProps
 * @property {string | URL | readonly (string | URL)[]} [url] By default the page's origin.
 * @property {Options['token'] | Token} [token] A new string is presented at once, and if it is another user's, all hooks start afresh.
 * A new function is only used from its next call on: call `refresh`, or give the provider the user as its `key`.
 * When a function answers for another user, the hooks drop what they hold too.
 * @property {Options['WebSocket']} [WebSocket]
 * @property {Hermod} [client] Your own, in place of the three above. You close it.
 * @property {(error: HermodError) => unknown} [onError] Hears every error of the client. Without it they are logged.
 * @property {import('react').ReactNode} [children]
 */

/**
 * @typedef {object} Feed
 * @property {boolean} ready It has loaded, and stays so through a reconnect.
 * @property {HermodError} [error] It was refused or has ended. After a new token it tries again by itself.
 * @property {() => void} retry Starts afresh.
 */

/**
 * The backlog and `echo` are read when the subscription starts. To start afresh when one changes, put it in the endpoint's query.
 * @typedef {object} SubscriptionOptions
 * @property {string} [after]
 * @property {number | string | Date} [since]
 * @property {number} [last]
 * @property {boolean} [latest]
 * @property {boolean} [echo]
 * @property {number} [keep] How many of the newest messages to hold, beside those that `loadOlder` adds: 1000 by default.
 * With 0, messages cause no render.
 * @property {(body: string | Uint8Array, message: Message) => unknown} [onMessage]
 */

/**
 * @typedef {object} Messages
 * @property {readonly Received[]} messages Oldest first.
 * @property {Loss} [lost] The latest loss: messages are missing.
 * @property {boolean} partial Older messages were asked for that may have left the broker's window.
 * @property {(count?: number) => Promise<boolean>} loadOlder Puts up to 50, or `count`, older ones in front. Resolves to whether there are more.
 */

/**
 * @typedef {object} PresenceOptions
 * @property {string | ArrayBuffer | ArrayBufferView} [body] Joins with this body, and follows its changes. Without it, the hook only watches.
 * @property {boolean} [watch] With `false` it only joins, and is never `ready`.
 */

/**
 * @typedef {object} Presence
 * @property {ReadonlyMap<string, Member>} members
 * @property {Membership['update']} update Replaces the body without a render, as for a cursor.
 */

/**
 * @typedef {object} UseCallOptions
 * @property {string} [persist] A name under which the tab's `sessionStorage` keeps the call's key, so that it goes on after a reload.
 * @property {string | null} [resume] The key of a call to follow, as from the URL or from your server.
 */

/**
 * @typedef {object} CallState
 * @property {'idle' | 'running' | 'done' | 'failed' | 'cancelled'} status
 * @property {string} text The text parts so far. It starts again with a higher try.
 * @property {boolean} partial Parts were lost. The result is still whole.
 * @property {string | Uint8Array} [result]
 * @property {HermodError} [error] Why it has failed.
 */

/**
 * @typedef {object} CallActions
 * @property {string} [key]
 * @property {(body?: string | ArrayBuffer | ArrayBufferView, options?: CallOptions) => string} start Makes a call, and returns its key.
 * An earlier call goes on unheard, as after an unmount.
 * @property {() => Promise<void>} cancel Ends the call, for its worker too.
 * @property {() => void} reset Forgets the call.
 */

const NO_MESSAGES = /** @type {Omit<Feed, 'retry'> & Omit<Messages, 'loadOlder'>} */ ({ messages: [], ready: false, partial: false })
const NO_VALUES = /** @type {Omit<Feed, 'retry'> & { values: ReadonlyMap<string, Value> }} */ ({ values: new Map(), ready: false })
const NO_MEMBERS = /** @type {Omit<Feed, 'retry'> & Pick<Presence, 'members'>} */ ({ members: new Map(), ready: false })
const NO_ERROR = /** @type {{ error?: HermodError }} */ ({})
const IDLE = /** @type {CallState} */ ({ status: 'idle', text: '', partial: false })
const RUNNING = /** @type {CallState} */ ({ ...IDLE, status: 'running' })

/** Keeps one connection for the hooks below it. @param {ProviderProps} props @returns {import('react').ReactElement} */
export function HermodProvider({ url, token, WebSocket, client, onError, children }) {
  const latest = useLatest({ token, onError })
  const fixedToken = typeof token === 'function' ? undefined : token || ''
  const shared = useMemo(() => {
    /** @type {Options['token']} */
    const ask = async (request) => {
      const answer = await (typeof latest.current.token === 'function' ? latest.current.token(request) : latest.current.token)
      made.noteUser(userOf(answer || ''))
      return answer
    }
    const report = (/** @type {HermodError} */ error) => (latest.current.onError ? latest.current.onError(error) : console.error('Hermod error:', error))
    const made = shareClient(() => client ?? new Hermod(url, { token: ask, WebSocket }), !client, report)
    return made
  }, [client, `${url}`, WebSocket, fixedToken && userOf(fixedToken)])
  return createElement(Context.Provider, { value: shared }, createElement(Lifetime, { token: fixedToken }), children)
}

/** The provider's effects. React runs a parent's after its children's, but a first child's before them. @param {{ token?: string }} props */
function Lifetime({ token }) {
  const shared = useSharedClient()
  const presented = useRef({ shared, token })
  useEffect(shared.mount, [shared])
  useEffect(() => {
    const before = presented.current
    presented.current = { shared, token }
    if (before.shared === shared && before.token !== token) shared.broker.refresh().catch(() => {}) // the client reports a refusal too
  }, [shared, token])
  return null
}

/** The client, for `send`, `set` and the rest. Call its methods in handlers and effects. @returns {Hermod} */
export function useHermod() {
  return useSharedClient().broker
}

/** @returns {{ state: State, error?: HermodError }} With the connection's latest error since it last opened. */
export function useConnection() {
  const { onStatus, getStatus } = useSharedClient()
  return useSyncExternalStore(onStatus, getStatus, () => CONNECTING)
}

/** @param {Name} endpoint `/sub/` or `/bus/` and a topic. @param {SubscriptionOptions} [options] @returns {Feed & Messages} */
export function useSubscription(endpoint, options = {}) {
  const latestOptions = useLatest(options)
  const older = useRef(/** @type {((count: number) => Promise<boolean>) | undefined} */ (undefined))
  const loadOlder = useCallback(async (count = 50) => (await older.current?.(count)) ?? false, [])
  const feed = useFeed(endpoint, NO_MESSAGES, (broker, name, update) => {
    if (!/^\/(sub|bus)\//.test(name)) {
      update({ error: newError('bad_request', 'expected /(sub|bus)/TOPIC', name) }) // a job would count as done once it is in the list
      return ignore
    }
    let messages = NO_MESSAGES.messages
    let added = 0
    let /** @type {Promise<boolean> | undefined} */ loading
    let settle = ignore
    const settled = /** @type {Promise<void>} */ (new Promise((resolve) => (settle = resolve)))

    /** @param {number} last */
    async function load(last) {
      await settled // or the backlog would follow newer messages
      const [first] = messages
      const page = await broker.history(name.replace(/\?.*/, ''), { last, before: first?.id })
      if (first !== messages[0]) return load(last) // the page would not join up with the list
      added += page.messages.length
      messages = [...page.messages, ...messages]
      update({ messages, ...((page.partial || page.lost) && { partial: true }) })
      return page.more
    }

    const { after, since, last, latest, echo } = options
    older.current = (count) => (loading ??= load(count).finally(() => (loading = undefined)))
    const stop = broker.subscribe(name, (body, message) => {
      const { keep = 1000, onMessage } = latestOptions.current
      // If each message moved the list's start while a page loads, on a busy topic no page would ever join up.
      const room = (loading ? 2 * keep : keep) + added
      // A page of history can run ahead of the socket.
      if (keep && !(added && messages.some(({ id }) => id === message.id))) update({ messages: (messages = [...messages, { ...message, body }].slice(-room)) })
      return onMessage?.(body, message)
    }, {
      after, since, last, latest, echo,
      onLost: (lost) => update({ lost }),
      onReady({ partial }) {
        settle()
        update({ ready: true, error: undefined, ...(partial && { partial }) })
      },
      onError(error) {
        settle()
        update({ ready: false, error })
      },
    })
    return () => {
      older.current = undefined
      settle()
      stop()
    }
  })
  return { ...feed, loadOlder }
}

/** The values of a topic and all below it. @param {Name} topic @returns {Feed & { values: ReadonlyMap<string, Value> }} */
export function useValues(topic) {
  return useFeed(topic, NO_VALUES, (broker, name, update) => broker.watch(name, (values) => update({ values, ready: true, error: undefined }), {
    onError: (error) => update({ ...NO_VALUES, error }),
  }))
}

/** The members of a topic and all below it. @param {Name} topic @param {PresenceOptions} [options] @returns {Feed & Presence} */
export function usePresence(topic, { body, watch = true } = {}) {
  const me = useRef(/** @type {Membership | undefined} */ (undefined))
  const joined = useFeed(body !== undefined && topic, NO_ERROR, (broker, name, update) => {
    let /** @type {Membership | undefined} */ membership
    let wasRefused = false
    const onError = (/** @type {unknown} */ error) => update({ error: /** @type {HermodError} */ (error) })
    /** @param {Parameters<Membership['update']>[0]} next */
    function show(next) {
      try {
        if (membership) membership.update(next)
        else membership = broker.join(name, next, { onError })
        if (wasRefused) update({ error: undefined })
        wasRefused = false
      } catch (error) {
        wasRefused = true
        onError(error)
      }
    }
    show(body ?? '')
    me.current = { update: show, leave: () => membership?.leave() }
    return () => {
      me.current?.leave()
      me.current = undefined
    }
  })
  const watched = useFeed(watch && topic, NO_MEMBERS, (broker, name, update) => broker.who(name, (members) => update({ members, ready: true, error: undefined }), {
    onError: (error) => update({ ...NO_MEMBERS, error }),
  }))
  const update = useCallback(/** @type {Presence['update']} */ ((next) => me.current?.update(next)), [])
  const retry = useCallback(() => [joined.retry, watched.retry].forEach((each) => each()), [joined.retry, watched.retry])
  useEffect(() => void (body === undefined || update(body)), [body, update])
  return { ...watched, error: joined.error ?? watched.error, update, retry }
}

/** Makes calls to a queue's workers, and follows the latest. @param {string} queue @param {UseCallOptions} [options] @returns {CallState & CallActions} */
export function useCall(queue, { persist, resume } = {}) {
  const { broker, onUserChange } = useSharedClient()
  const saved = useMemo(() => savedCall(persist && `${queue}:${persist}`), [queue, persist])
  const [key, setKey] = useScopedState(resume ?? undefined, [broker, saved, resume])
  const started = useRef(/** @type {Call | undefined} */ (undefined)) // until the effect below follows it
  useEffect(() => {
    const found = !resume && saved.read()
    if (found) setKey(found.key)
  }, [resume, saved, setKey])
  useEffect(() => onUserChange(() => {
    saved.write()
    setKey(resume ?? undefined)
  }), [onUserChange, resume, saved, setKey])

  const { retry, ...state } = useFeed(key && `${queue}/${key}`, RUNNING, (_broker, _name, update) => {
    const call = started.current && started.current.key === key ? started.current : broker.resume(queue, `${key}`)
    let left = false
    started.current = undefined
    follow(call, update).then((end) => {
      if (left) return
      const { key: savedKey, ended } = saved.read() ?? {}
      const isForgotten = end.error?.code === 'not_found'
      if (savedKey === key) saved.write(isForgotten ? undefined : { key: call.key, ended: true })
      if (savedKey === key && isForgotten && ended) setKey(undefined) // its end was shown before the reload, so nothing is lost
      else update(end)
    })
    return () => {
      left = true
      call.leave()
    }
  })

  const latestKey = useLatest(key)
  const actions = useMemo(() => /** @type {CallActions} */ ({
    start(body, options) {
      started.current?.leave()
      const call = (started.current = broker.call(queue, body, options))
      saved.write({ key: call.key })
      setKey((latestKey.current = call.key))
      retry() // the key may be that of a call that was refused
      return call.key
    },
    async cancel() {
      if (!latestKey.current) return
      const call = broker.resume(queue, latestKey.current)
      await call.cancel().finally(call.leave)
    },
    reset() {
      saved.write()
      setKey(undefined)
    },
  }), [broker, queue, saved, setKey, latestKey, retry])
  return { ...(key ? state : IDLE), key, ...actions }
}

/** Shows a call's parts as they come, and resolves to its last state. @param {Call} call @param {(state: Partial<CallState>) => void} show @returns {Promise<CallState>} */
async function follow(call, show) {
  const progress = () => ({ text: call.text, partial: call.partial })
  for (const parts = call[Symbol.asyncIterator](); !(await parts.next()).done;) show(progress())
  return call.result.then(
    (result) => ({ ...progress(), status: 'done', result }),
    (error) => (error.code === 'cancelled' ? { ...progress(), status: 'cancelled' } : { ...progress(), status: 'failed', error }),
  )
}
