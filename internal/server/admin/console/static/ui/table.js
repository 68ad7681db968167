// A table that holds one page of a list, and says when that is loading, empty or out of date.

import { byId, make, messageOf, report, setStatus, setText } from './dom.js'

export const PAGE_SIZE = 20

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: Item) => string} text
 * @property {'code' | 'number'} [kind]
 * @property {(item: Item) => import('./dom.js').Tone} [tone] makes the text a badge
 */

/**
 * @template Item
 * @typedef {object} Action
 * @property {string} label
 * @property {(item: Item) => string} name the button's whole name, for those who do not see its row
 * @property {(item: Item) => unknown} run
 * @property {(item: Item) => boolean} [offered]
 */

/**
 * @template Item
 * @typedef {object} Page
 * @property {Item[]} items
 * @property {string} blank what to say if there are none
 * @property {string} [next] the cursor of the page after this one
 * @property {string} [warning]
 */

/**
 * @template Item
 * @typedef {object} Layout
 * @property {(cursor: string) => Page<Item> | Promise<Page<Item>>} fetch The first page's cursor is empty.
 * @property {(item: Item) => string} key
 * @property {Column<Item>[]} columns
 * @property {Action<Item>[]} [actions]
 */

/** @template Item */
export class Table {
  #card
  #layout
  #body = make('tbody')
  #warning = make('p', { class: 'banner', role: 'status', hidden: '' })
  #blank = make('p', { class: 'blank' })
  #result = make('output', { class: 'hint' })
  #pageNumber = make('span', { class: 'hint' })
  #previous = make('button', { class: 'small' }, 'Previous')
  #next = make('button', { class: 'small' }, 'Next')
  #pager = make('div', { class: 'row' }, this.#pageNumber, this.#previous, this.#next)
  /** @type {Map<string, { element: HTMLElement, show: (item: Item) => void }>} */
  #rows = new Map()
  /** @type {string[]} the cursors of the pages after the first, up to this one */
  #cursors = []
  /** @type {string | undefined} */
  #nextCursor
  #loads = 0

  /**
   * @param {string} id of the card to add the table to. The element `${id}-title` names it.
   * @param {Layout<Item>} layout
   */
  constructor(id, layout) {
    this.#card = byId(id)
    this.#card.tabIndex = -1
    this.#layout = layout
    const titles = layout.columns.map(({ title, kind = '' }) => make('th', { scope: 'col', class: kind }, title))
    if (layout.actions) titles.push(make('th', { scope: 'col' }, make('span', { class: 'unseen' }, 'Actions')))
    const table = make('table', { 'aria-labelledby': `${id}-title` }, make('thead', {}, make('tr', {}, ...titles)), this.#body)
    this.#card.append(this.#warning, table, this.#blank, make('footer', { class: 'toolbar' }, this.#result, this.#pager))
    this.#previous.addEventListener('click', () => this.#turnTo(this.#cursors.slice(0, -1)))
    this.#next.addEventListener('click', () => this.#nextCursor && this.#turnTo([...this.#cursors, this.#nextCursor]))
    this.clear()
  }

  /** Fetches the present page again. A failure is shown, and not thrown. @returns {Promise<void>} */
  async load() {
    const load = ++this.#loads
    try {
      const page = await this.#layout.fetch(this.#cursors.at(-1) ?? '')
      if (load !== this.#loads) return
      if (page.items.length === 0 && this.#cursors.length > 0) return this.#turnTo(this.#cursors.slice(0, -1))
      this.#show(page)
    } catch (error) {
      if (load !== this.#loads) return
      if (this.#card.ariaBusy) this.#show({ items: [], blank: '' }) // the rows are those of another page or filter
      this.#blank.hidden = true
      this.#card.classList.add('stale')
      this.#warn('bad', messageOf(error))
    }
  }

  /** Goes to the first page, as after a change of filter. */
  restart() {
    return this.#turnTo([])
  }

  /** Takes every row off the page, and drops the answers that are still to come. */
  clear() {
    this.#loads++
    this.#cursors = []
    this.#show({ items: [], blank: 'Loading…' })
    setText(this.#result, '')
  }

  /**
   * Shows under the table how an action goes, and then what it has changed.
   * @param {string} meanwhile
   * @param {Promise<string>} action
   */
  async report(meanwhile, action) {
    await report(this.#result, meanwhile, action)
    await this.load()
  }

  /** @param {string[]} cursors */
  #turnTo(cursors) {
    this.#cursors = cursors
    this.#nextCursor = undefined
    this.#card.ariaBusy = 'true'
    return this.load()
  }

  /** @param {Page<Item>} page */
  #show({ items, blank, next, warning = '' }) {
    const hadFocus = this.#card.contains(document.activeElement)
    this.#nextCursor = next
    this.#card.ariaBusy = null
    this.#card.classList.remove('stale')
    this.#warn('warn', warning)
    this.#showRows(items)
    this.#blank.hidden = items.length > 0
    setText(this.#blank, blank)
    setText(this.#pageNumber, `Page ${this.#cursors.length + 1}`)
    this.#pager.hidden = !next && this.#cursors.length === 0
    // Not `disabled`, which would take the keyboard's focus away on the last page.
    this.#previous.ariaDisabled = String(this.#cursors.length === 0)
    this.#next.ariaDisabled = String(!next)
    if (hadFocus && (!this.#card.contains(document.activeElement) || document.activeElement?.closest('[hidden]'))) {
      this.#card.focus({ preventScroll: true })
    }
  }

  /**
   * @param {import('./dom.js').Tone} tone
   * @param {string} text
   */
  #warn(tone, text) {
    this.#warning.hidden = !text
    setStatus(this.#warning, tone, text)
  }

  /**
   * Rows that stay are changed in place, so that focus and selection survive a refresh.
   * @param {Item[]} items
   */
  #showRows(items) {
    const old = this.#rows
    this.#rows = new Map()
    for (const item of items) {
      let key = this.#layout.key(item)
      while (this.#rows.has(key)) key += '\n' // two connections can look the same
      const row = old.get(key) ?? this.#makeRow()
      row.show(item)
      this.#rows.set(key, row)
    }
    for (const [key, { element }] of old) if (!this.#rows.has(key)) element.remove()
    ;[...this.#rows.values()].forEach(({ element }, i) => {
      if (this.#body.children[i] !== element) this.#body.insertBefore(element, this.#body.children[i] ?? null)
    })
  }

  #makeRow() {
    const { columns, actions } = this.#layout
    /** @type {Item} */
    let shown
    const texts = columns.map(({ kind, tone }) => make(kind === 'code' ? 'code' : 'span', tone ? { class: 'badge' } : {}))
    const cells = columns.map(({ title, kind = '' }, i) =>
      i === 0 ? make('th', { scope: 'row', class: kind }, texts[i]) : make('td', { class: kind, 'data-title': title }, texts[i]),
    )
    const buttons = (actions ?? []).map(({ label, run }) => {
      const button = make('button', { class: 'small' }, label)
      button.addEventListener('click', () => run(shown))
      return button
    })
    return {
      element: make('tr', {}, ...cells, actions ? make('td', { class: 'actions' }, ...buttons) : ''),
      /** @param {Item} item */
      show(item) {
        shown = item
        columns.forEach(({ text, tone }, i) => (tone ? setStatus(texts[i], tone(item), text(item)) : setText(texts[i], text(item))))
        actions?.forEach(({ name, offered }, i) => {
          buttons[i].ariaLabel = name(item)
          buttons[i].hidden = offered?.(item) === false
        })
      },
    }
  }
}
