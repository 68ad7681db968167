// Runs the hooks in Chromium, with React's development build in strict mode.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { isDeepStrictEqual } from 'node:util'
import { build } from 'esbuild'
import { root } from './broker.mjs'
import { until } from './wait.mjs'

// `show(props, ...calls)` renders a provider with a component for each call of a hook. `renders[i]` has all that call i returned.
const source = `
  import * as React from 'react'
  import { createRoot } from 'react-dom/client'
  import * as hooks from './js/react.mjs'
  import Hermod from './js/client.mjs'

  const app = createRoot(document.body.appendChild(document.createElement('div')))
  const Probe = ({ at, call: [hook, ...values] }) => {
    window.broker = hooks.useHermod()
    const result = hooks[hook](...values)
    React.useLayoutEffect(() => void (renders[at] ??= []).push({ ...result, given: values[0] }))
    return null
  }
  const show = ({ hidden, ...props }, ...calls) => app.render(
    <React.StrictMode>
      <React.Activity mode={hidden ? 'hidden' : 'visible'}>
        <hooks.HermodProvider onError={() => {}} {...props}>
          {calls.map((call, at) => call && <Probe key={at} at={at} call={call} />)}
        </hooks.HermodProvider>
      </React.Activity>
    </React.StrictMode>)
  Object.assign(window, { renders: [], app, show, Hermod })`

let script

/** Opens a page with the hooks. What React logs as an error fails the test. */
export async function openHooks(t, page) {
  script ??= build({ stdin: { contents: source, loader: 'jsx', resolveDir: root }, bundle: true, write: false, logLevel: 'error' })
  const { outputFiles } = await script
  const server = createServer(({ url }, response) => response.end(url === '/app.js' ? outputFiles[0].text : '<!doctype html><body><script src="app.js"></script>'))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => server.close().closeAllConnections())
  const logged = []
  const sockets = []
  page.on('console', (message) => message.type() === 'error' && !/WebSocket connection|Failed to load/.test(message.text()) && logged.push(message.text()))
  page.on('websocket', (socket) => sockets.push(socket))
  t.after(() => { if (logged.length) throw new Error(logged.join('\n')) })
  await page.goto(`http://127.0.0.1:${server.address().port}`)

  /** What a hook has returned, with bodies in place of messages, values and members, and codes in place of errors. */
  const renders = (at = 0) => page.evaluate((i) => (window.renders[i] ?? []).map((result) => ({
    ...JSON.parse(JSON.stringify(result)),
    bodies: [...(result.messages ?? result.values ?? result.members ?? []).values()].map(({ body }) => body),
    error: result.error?.code,
    lost: result.lost?.reason,
  })), at)
  return {
    sockets, renders,
    show: (...values) => page.evaluate((each) => window.show(...each), values),
    /** Calls a function that a hook last returned. */
    act: (name, values = [], at = 0) => page.evaluate(([i, method, each]) => window.renders[i].at(-1)[method](...each), [at, name, values]),
    /** Waits until the latest render has these fields. */
    async shows(wanted, at = 0) {
      let last
      const matches = async () => (last = (await renders(at)).at(-1)) && Object.entries(wanted).every(([name, value]) => isDeepStrictEqual(last[name], value))
      await until(matches).catch((cause) => { throw new Error(`wanted ${JSON.stringify(wanted)}, but got ${JSON.stringify(last)}`, { cause }) })
    },
  }
}
