import { setTimeout as sleep } from 'node:timers/promises'

/** Resolves to the first truthy result of check, which may be async. Fails after a minute. */
export async function until(check) {
  const deadline = performance.now() + 60_000
  for (;;) {
    const result = await check()
    if (result) return result
    if (performance.now() > deadline) throw new Error(`timed out waiting for ${check}`)
    await sleep(5)
  }
}

/** Until the test ends, a timer that is set to so many milliseconds runs for `change` of them. */
export function retime(t, change) {
  const set = globalThis.setTimeout
  t.mock.method(globalThis, 'setTimeout', (callback, ms, ...rest) => set(callback, change(ms), ...rest))
}

/** Has `close` wait for a broker as long as a test may. */
export const patientClose = (ms) => (ms === 2000 ? 600_000 : ms)
