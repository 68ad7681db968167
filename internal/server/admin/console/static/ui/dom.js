// Finding and making elements. Strings enter the page as text nodes only.

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 * @returns {T}
 */
export function byId(id, type) {
  const element = document.getElementById(id)
  if (!(element instanceof (type ?? HTMLElement))) throw new Error(`the page has no fitting #${id}`)
  return /** @type {T} */ (element)
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} [attributes]
 * @param {...(Node | string)} children
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag)
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value)
  element.append(...children)
  return element
}

/**
 * Leaves text that is already right alone, so that it stays selected and is not read out again.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text
}

/** @typedef {'good' | 'warn' | 'bad' | 'accent' | 'plain'} Tone */

/**
 * @param {HTMLElement} element
 * @param {Tone} tone
 * @param {string} text
 */
export function setStatus(element, tone, text) {
  element.dataset.tone = tone
  setText(element, text)
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error)
}

/** @type {WeakMap<HTMLElement, Promise<string>>} the action whose success an output may still show */
const awaited = new WeakMap()

/**
 * Shows that an action is under way, and then the sentence that it resolves to, or its failure.
 * A later action takes the output over, but does not hide an earlier one's failure.
 * @param {HTMLElement} output
 * @param {string} meanwhile
 * @param {Promise<string>} action
 */
export async function report(output, meanwhile, action) {
  awaited.set(output, action)
  output.classList.remove('error')
  output.textContent = meanwhile
  try {
    const sentence = await action
    if (awaited.get(output) === action) output.textContent = sentence
  } catch (error) {
    const overtaken = awaited.has(output) && awaited.get(output) !== action
    awaited.delete(output)
    output.classList.add('error')
    output.textContent = `${overtaken ? 'An earlier request failed: ' : ''}${messageOf(error)}`
  }
}

/**
 * Returns a function that asks for a drawing. However often it is called, there are at most ten a second.
 * @param {() => unknown} draw
 */
export function throttled(draw) {
  let due = false
  return () => {
    if (due) return
    due = true
    setTimeout(() => {
      due = false
      draw()
    }, 100)
  }
}

/** @param {string} id of a field */
export function textIn(id) {
  return byId(id, HTMLInputElement).value.trim()
}

/**
 * @param {string} id of a form
 * @param {() => void} handler
 */
export function onSubmit(id, handler) {
  byId(id).addEventListener('submit', (event) => {
    event.preventDefault()
    handler()
  })
}
