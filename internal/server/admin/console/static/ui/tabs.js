// A row of tabs, which the arrow keys, Home and End move along.

import { byId } from './dom.js'

/**
 * Makes a tablist work, and selects its first tab. Each tab names its panel in aria-controls.
 * @param {string} id of the tablist
 * @param {(panel: string) => void} onSelect gets the id of the panel that the user has turned to
 * @returns {(panel: string) => void} Turns to a panel.
 */
export function startTabs(id, onSelect) {
  const tabs = [...byId(id).querySelectorAll('button')]
  const panels = tabs.map((tab) => String(tab.getAttribute('aria-controls')))

  /** @param {number} selected */
  function draw(selected) {
    tabs.forEach((tab, i) => {
      tab.ariaSelected = String(i === selected)
      tab.tabIndex = i === selected ? 0 : -1
      byId(panels[i]).hidden = i !== selected
    })
  }

  /** @param {number} i */
  function select(i) {
    draw(i)
    tabs[i].focus()
    onSelect(panels[i])
  }

  tabs.forEach((tab, i) => {
    tab.addEventListener('click', () => select(i))
    tab.addEventListener('keydown', (event) => {
      const target = { ArrowLeft: i - 1, ArrowRight: i + 1, Home: 0, End: -1 }[event.key]
      if (target === undefined || event.altKey || event.metaKey) return
      event.preventDefault()
      select((target + tabs.length) % tabs.length)
    })
  })
  draw(0)
  return (panel) => select(panels.indexOf(panel))
}
