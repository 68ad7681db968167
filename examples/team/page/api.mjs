/** @typedef {{ team: string, name: string, session: string, broker: string }} User */
/** @typedef {Error & { status?: number }} Refusal */

/** Asks backend/server.py. @param {string} path @param {object} fields @param {User} [me] */
export async function post(path, fields, me) {
  const headers = me && { Authorization: `Bearer ${me.session}` }
  const response = await fetch(`/api/${path}`, { method: 'POST', headers, body: JSON.stringify(fields) })
  const answer = await response.json()
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status })
  return answer
}
