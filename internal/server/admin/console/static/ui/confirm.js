// The question before an action that cannot be taken back.

import { byId, make, setText } from './dom.js'

/**
 * Resolves to whether the user has agreed. Enter and Escape both decline.
 * @param {string} action names the button, such as "Empty queue"
 * @param {string} subject what it acts on
 * @param {string} effect what will happen, in whole sentences
 * @returns {Promise<boolean>}
 */
export function confirmAction(action, subject, effect) {
  const dialog = byId('confirm', HTMLDialogElement)
  setText(byId('confirm-title'), `${action}?`)
  setText(byId('confirm-yes'), action)
  byId('confirm-text').replaceChildren(make('code', {}, subject), make('p', {}, effect))
  dialog.returnValue = ''
  dialog.showModal()
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (dialog.open) return // the event is that of the question before
      byId('confirm-text').replaceChildren()
      resolve(dialog.returnValue === 'yes')
    }
  })
}
