// Starts the examples' programs and pages for a test.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { root } from '../../js/test/support/broker.mjs'
import { until } from '../../js/test/support/wait.mjs'

/** Opens an example's page for the broker at url. */
export async function openPage(t, page, example, url) {
  const server = startProgram(t, 'serve.mjs', url)
  const [address] = await until(() => new RegExp(`http:\\S+/${example}/`).exec(server.output))
  await page.goto(address)
}

export function startProgram(t, path, url) {
  const child = spawn(process.execPath, [join(root, 'examples', path)], { env: { ...process.env, HERMOD_URL: url, PORT: '0' } })
  const exited = once(child, 'close')
  const program = { output: '', stop: (signal) => (child.kill(signal), exited) }
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (program.output += text))
  t.after(() => program.stop('SIGKILL'))
  return program
}
