/** The name in a `from`, which is TEAM/NAME. The broker takes that from the sender's token, so nobody can forge it. */
export const nameOf = (from = '') => from.slice(from.indexOf('/') + 1)

/** A teammate's own program could send bytes. @param {string | Uint8Array} body */
export const textOf = (body) => (typeof body === 'string' ? body : '(not text)')

/** @param {number} time In Unix milliseconds. */
export function timeOf(time) {
  const isToday = new Date(time).toDateString() === new Date().toDateString()
  return new Date(time).toLocaleString([], { dateStyle: isToday ? undefined : 'medium', timeStyle: 'short' })
}
