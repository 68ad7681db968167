// The four steps above the playground. Each is ticked off when the thing itself has happened.

import { byId } from '../ui/dom.js'

const steps = [...byId('tour').querySelectorAll('li')]
const done = new Set()

/** @param {'live' | 'posted' | 'replayed' | 'lost'} name */
export function completeStep(name) {
  if (done.has(name)) return
  done.add(name)
  draw()
}

function draw() {
  const next = steps.find((step) => !done.has(step.dataset.step))
  for (const step of steps) {
    step.classList.toggle('done', done.has(step.dataset.step))
    step.ariaCurrent = step === next ? 'step' : null
  }
}

draw()
