// A worker in the page, so that calls can be tried with nothing else running.

import { byId, setStatus, setText } from '../ui/dom.js'
import { countOf } from '../ui/format.js'

/** It takes no other queue, where it would finish real jobs without doing them. */
const QUEUE = 'console-echo'
const MOST_WORDS = 500
const WORD_EVERY_MS = 150

/** @param {import('./session.js').Session} session */
export function startWorker(session) {
  /** @type {import('@hermod-broker/client').Worker | undefined} */
  let worker
  let running = 0
  let problem = ''

  /** @type {import('@hermod-broker/client').WorkCallback} */
  async function echo(body, job) {
    const words = typeof body === 'string' ? body.trim().split(/\s+/, MOST_WORDS).filter(Boolean) : []
    running++
    draw()
    for (const word of words) {
      if (job.signal.aborted) break
      job.write(`${word} `)
      await new Promise((resolve) => setTimeout(resolve, WORD_EVERY_MS))
    }
    running--
    draw()
    return countOf(words.length, 'word')
  }

  function start() {
    const onError = (/** @type {Error} */ error) => {
      worker = undefined
      problem = session.explain(error)
      draw()
    }
    problem = ''
    worker = session.client.work(QUEUE, echo, { concurrency: 4, onError })
  }

  function stop() {
    void worker?.drain()
    worker = undefined
  }

  function draw() {
    const badge = byId('worker-state')
    if (problem) setStatus(badge, 'bad', 'refused')
    else if (running > 0) setStatus(badge, 'accent', `${worker ? 'answering' : 'finishing'} ${running}`)
    else if (!worker) setStatus(badge, 'plain', 'stopped')
    else if (session.connected) setStatus(badge, 'good', 'ready')
    else setStatus(badge, 'warn', 'not connected')
    setText(byId('worker-toggle'), worker ? 'Stop worker' : 'Start worker')
    setText(byId('worker-problem'), problem)
  }

  byId('worker-toggle').addEventListener('click', () => {
    if (worker) stop()
    else start()
    draw()
  })
  session.addEventListener('client', () => (worker ? start() : (problem = '')))
  session.addEventListener('state', draw)
  draw()
}
