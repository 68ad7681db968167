// Revoking tokens, and the table of the revocations in force.

import { confirmAction } from '../ui/confirm.js'
import { byId, onSubmit, report, textIn } from '../ui/dom.js'
import { countOf, duration, firstFew, moment } from '../ui/format.js'
import { Table } from '../ui/table.js'

/** @typedef {import('./admin.js').RevocationRequest} RevocationRequest */

const whose = (/** @type {RevocationRequest} */ { user, jti }) => (user ? `user ${user}` : `jti ${jti}`)

/** @param {import('./admin.js').Admin} admin */
export function revocationsTable(admin) {
  const table = new Table('revocations', {
    async fetch(page) {
      const { revocations, next } = await admin.revocations(page)
      return { items: revocations, next, blank: 'Nothing is revoked.' }
    },
    key: ({ id }) => id,
    columns: [
      { title: 'Tokens of', kind: 'code', text: whose },
      { title: 'Topics', kind: 'code', text: ({ topics }) => (topics ? firstFew(topics) : '(everything)') },
      { title: 'Issued before', kind: 'number', text: (revocation) => moment(revocation.issued_before) },
      { title: 'Lasts', kind: 'number', text: ({ ttl }) => (ttl ? duration(ttl) : 'until lifted') },
    ],
    actions: [{ label: 'Lift', name: (revocation) => `Lift the revocation of ${whose(revocation)}`, run: offerToLift }],
  })

  /** @param {import('./admin.js').Revocation} revocation */
  async function offerToLift(revocation) {
    const effect = 'The tokens that it covers work again until they expire, unless another revocation covers them too.'
    if (!(await confirmAction('Lift revocation', whose(revocation), effect))) return
    await table.report('Lifting…', admin.lift(revocation.id).then(() => `Lifted the revocation of ${whose(revocation)}`))
  }

  async function offerToRevoke() {
    const revocation = readForm()
    const { topics } = revocation
    const effect = topics
      ? `The tokens issued until now lose ${countOf(topics.length, 'topic')} and all below. Those subscriptions end, and the connections stay.`
      : 'The tokens issued until now are refused on every node, and their connections are closed at once.'
    const subject = topics ? `${whose(revocation)}, on\n${firstFew(topics)}` : whose(revocation)
    if (!(await confirmAction('Revoke tokens', subject, `${effect} Newer tokens still work.`))) return
    await report(byId('revoke-result'), 'Revoking…', admin.revoke(revocation).then(() => `Revoked ${whose(revocation)}`))
    await table.load()
  }

  onSubmit('revoke-form', offerToRevoke)
  return table
}

/** Fills in the form for all tokens of a user. @param {string} user */
export function prepareRevocation(user) {
  byId('revoke-form', HTMLFormElement).reset()
  byId('revoke-name', HTMLInputElement).value = user
  byId('revoke-name').focus()
}

/** @returns {RevocationRequest} */
function readForm() {
  const topics = byId('revoke-topics', HTMLTextAreaElement).value.split('\n').map((line) => line.trim()).filter(Boolean)
  return {
    [byId('revoke-by', HTMLSelectElement).value]: byId('revoke-name', HTMLInputElement).value, // a name may end in a space
    topics: topics.length > 0 ? topics : undefined,
    ttl: Number(textIn('revoke-ttl')) * 3_600_000 || undefined,
  }
}
