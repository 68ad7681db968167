/* global process, console */
// Renders the default export of ./block.jsx in strict mode, and prints the page's texts whenever they change.
// The block's marks may use `shown(text)`, `click(text)`, `Hermod` and a `Provider`, and add a function `play` as the user.
import './page.mjs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { pathToFileURL } from 'node:url'
import { build } from 'esbuild'
import { Window } from 'happy-dom'
import { createElement, StrictMode } from 'react'
import { createRoot } from 'react-dom/client'
import Hermod from '../../../../js/client.mjs'
import { HermodProvider } from '../../../../js/react.mjs'

const url = process.env.HERMOD_URL
const window = new Window({ url })
const { document, location, sessionStorage } = window
const leaves = () => [...document.querySelectorAll('body *')].filter((element) => !element.children.length && element.textContent)

async function shown(text) {
  for (;;) {
    const element = leaves().find(({ textContent }) => textContent === text)
    if (element) return element
    await sleep(5)
  }
}

Object.assign(globalThis, {
  window, document, location, sessionStorage, Hermod, shown,
  click: async (text) => (await shown(text)).click(),
  Provider: (props) => createElement(HermodProvider, { url, ...props }),
})
new window.MutationObserver(() => console.log(leaves().map(({ textContent }) => textContent).join(' | ')))
  .observe(document.body, { subtree: true, childList: true, characterData: true })

const outfile = join(process.cwd(), 'block.mjs')
await build({ entryPoints: ['block.jsx'], outfile, jsx: 'automatic', format: 'esm' })
const { default: App, play } = await import(pathToFileURL(outfile))
createRoot(document.body.appendChild(document.createElement('div'))).render(createElement(StrictMode, null, createElement(App)))
await play?.()
console.log('the block is rendered')
