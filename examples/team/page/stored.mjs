import { useSyncExternalStore } from 'react'

const changes = new EventTarget()

/** @param {() => void} listener */
function subscribe(listener) {
  changes.addEventListener('change', listener)
  return () => changes.removeEventListener('change', listener)
}

/**
 * Like useState, for a string that outlives its component and a reload.
 * @param {string} key @returns {[string, (next: string | ((now: string) => string)) => void]}
 */
export function useStored(key) {
  const read = () => sessionStorage.getItem(key) ?? ''
  return [useSyncExternalStore(subscribe, read), (next) => {
    sessionStorage.setItem(key, typeof next === 'string' ? next : next(read()))
    changes.dispatchEvent(new Event('change'))
  }]
}
