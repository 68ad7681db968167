import { ignore } from './errors.mjs'

const CHECK_MS = 2000

/**
 * Notices a socket that is dead but still looks open. It counts periods of silence instead of
 * reading the clock, because late timers and a blocked thread would otherwise look like silence.
 * @param {import('./socket.mjs').Socket} socket @param {number} tickMs @param {string} clientId
 * @param {() => unknown} isOpen @param {() => void} onDead
 */
export function startHeartbeat(socket, tickMs, clientId, isOpen, onDead) {
  let silentTicks = 0
  let checksSinceProbe = -1 // while no probe is out
  let lastCheck = Date.now()

  /** Asks for a sign of life. After a sleep or a change of network, waiting for missed ticks would take too long. */
  function probe() {
    if (checksSinceProbe >= 0) return
    checksSinceProbe = 0
    socket.request(`/multi/stop/sub/${clientId}?`, ignore) // needs no grant, and has no effect
  }

  function noteLife() {
    silentTicks = 0
    checksSinceProbe = -1
  }

  socket.setTimer(() => ++silentTicks > 2 && onDead(), tickMs, true)
  socket.setTimer(() => {
    const slept = Date.now() - lastCheck > 3 * CHECK_MS
    lastCheck = Date.now()
    if (checksSinceProbe >= 0 && ++checksSinceProbe > 2) onDead()
    else if (slept && isOpen()) probe()
  }, CHECK_MS, true)
  return [probe, noteLife]
}
