/** @import { Events } from '../client.mjs' */

/** @typedef {{ message?: unknown, giveBack?: unknown, final?: unknown, delay?: unknown }} Failure */
/** @typedef {Record<keyof Events, Set<Function>>} Handlers The application's handlers of the client's events. */

/** Returns a function that calls each handler of a loss or an error once. With none it logs, since that would otherwise be silent. @param {Handlers} handlers */
export function createReport(handlers) {
  /** @param {unknown} value @param {(Function | undefined)[]} [own] A subscription's handlers. @param {'lost' | 'error'} [event] */
  return (value, own = [], event = 'error') => {
    const all = new Set([...own, ...handlers[event]].filter(Boolean))
    if (!all.size) console.error(`Hermod ${event}:`, value)
    for (const handler of all) invoke(handler, value)
  }
}

/**
 * Runs the application's code, so that what it throws cannot break the client or another listener.
 * @param {Function | undefined} callback @param {unknown[]} values
 * @returns {Promise<Failure | undefined>} What it threw, as an object.
 */
export async function invoke(callback, ...values) {
  try {
    await callback?.(...values)
    return undefined
  } catch (error) {
    const failure = error === Object(error) ? /** @type {Failure} */ (error) : { message: error }
    if (failure.giveBack !== true) console.error('Hermod: a callback failed:', error)
    return failure
  }
}
