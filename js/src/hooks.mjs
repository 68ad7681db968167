// What the hooks of react.mjs are made of.

/** @import { Hermod, HermodError } from '../client.mjs' */
import { createContext, useCallback, useContext, useEffect, useInsertionEffect, useMemo, useRef, useState } from 'react'

export const Context = createContext(/** @type {import('./shared-client.mjs').SharedClient | undefined} */ (undefined))

export function useSharedClient() {
  const shared = useContext(Context)
  if (!shared) throw new Error("Hermod's hooks need a <HermodProvider> above them")
  return shared
}

/** A ref to the value of the latest commit, for effects that must not start again when it changes. @template T @param {T} value */
export function useLatest(value) {
  const ref = useRef(value)
  useInsertionEffect(() => void (ref.current = value))
  return ref
}

/**
 * State that goes back to `initial` in the very render in which a dependency changes, so that no render shows
 * one topic's data under another's name. A setter from before the change does nothing.
 * @template T @param {T} initial @param {unknown[]} dependencies @returns {[T, (value: T) => void]}
 */
export function useScopedState(initial, dependencies) {
  const scope = useMemo(() => ({}), dependencies)
  const latest = useLatest(scope)
  const [held, setHeld] = useState(/** @type {{ scope: object, value: T } | undefined} */ (undefined))
  const set = useCallback((/** @type {T} */ value) => void (scope === latest.current && setHeld({ scope, value })), [scope, latest])
  return [held?.scope === scope ? held.value : initial, set]
}

/**
 * Follows something on the broker for as long as its name stays, and none without a name. One that has failed starts again after a refresh.
 * @template {{ error?: HermodError }} T
 * @param {string | null | undefined | false} name @param {T} initial
 * @param {(broker: Hermod, name: string, update: (change: Partial<T>) => void) => () => void} start Returns a function that stops.
 * @returns {T & { retry: () => void }}
 */
export function useFeed(name, initial, start) {
  const shared = useSharedClient()
  const [attempt, setAttempt] = useState(0)
  const [state, setState] = useScopedState(initial, [shared, name, attempt])
  const retry = useCallback(() => setAttempt((count) => count + 1), [])
  const latestStart = useLatest(start)
  useEffect(() => {
    if (!name) return undefined
    let current = initial
    let stopped = false
    const stop = latestStart.current(shared.broker, name, (change) => void (stopped || setState((current = { ...current, ...change }))))
    const stopRetrying = shared.onRefresh(() => /^(forbidden|unauthorized)$/.test(`${current.error?.code}`) && retry())
    const stopFollowingUser = shared.onUserChange(retry) // or one user would be shown what another has received
    return () => {
      stopped = true
      stopFollowingUser()
      stopRetrying()
      stop()
    }
  }, [shared, name, initial, setState, retry, latestStart])
  return useMemo(() => ({ ...state, retry }), [state, retry])
}

/** Keeps a call's key for this tab. Where storage is blocked or full, the call only does not survive a reload. @param {string | undefined} name */
export function savedCall(name) {
  const item = `hermod-call:${name}`
  return {
    /** @returns {{ key: string, ended?: boolean } | undefined} */
    read() {
      try {
        return (name && JSON.parse(`${sessionStorage.getItem(item)}`)) || undefined
      } catch {
        return undefined
      }
    },
    /** @param {{ key: string, ended?: boolean }} [call] */
    write(call) {
      try {
        if (name && call) sessionStorage.setItem(item, JSON.stringify(call))
        else if (name) sessionStorage.removeItem(item)
      } catch (error) {
        console.warn('Hermod: the call will not survive a reload:', error)
      }
    },
  }
}
