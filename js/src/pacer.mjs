const SECOND_MS = 1100 // stretched, to stay a tenth under the broker's rate

/** Spaces one socket's requests to fit the broker's rate limit. It reads the clock, since a hidden tab's timers fire late. */
export function createPacer() {
  let cost = 0 // the milliseconds of the broker's allowance that one request uses
  let nextWrite = 0
  let refilled = 0 // when the allowance has recovered from all answered requests
  let inFlight = 0

  /** @param {number} rate Requests a second, or 0 for no limit. */
  function setRate(rate) {
    cost = rate && SECOND_MS / rate
  }

  function countWrite() {
    // A burst uses only half of the allowance, because the network may deliver later requests together with it.
    nextWrite = Math.max(nextWrite, performance.now() - (SECOND_MS - cost) / 2) + cost
    inFlight++
  }

  /** @param {unknown} overRate Whether the broker refused the request for its rate. */
  function countAnswer(overRate) {
    const now = performance.now()
    inFlight--
    refilled = Math.min(Math.max(refilled, now) + cost, now + SECOND_MS)
    if (overRate) nextWrite = now + 1000 // the allowance is full again by then
  }

  /**
   * The milliseconds until the next write. A send that is refused for the rate could be overtaken by the next one,
   * so a send also waits until the allowance covers it even if all that is in flight arrives at once.
   * @param {boolean} isSend
   */
  function delayOf(isSend) {
    const now = performance.now()
    const shortfall = Math.max(refilled - now, 0) + (inFlight + 1) * cost - SECOND_MS
    return Math.max(nextWrite - now, isSend ? Math.min(shortfall, cost) : 0)
  }

  return /** @type {const} */ ([setRate, countWrite, countAnswer, delayOf])
}
