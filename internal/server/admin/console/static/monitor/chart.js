// A line chart of the last minute.

import { make, setText } from '../ui/dom.js'
import { compact } from '../ui/format.js'

const SPAN_MS = 60_000
/** Samples further apart than this are not joined: nothing is known of the time between. */
const GAP_MS = 5000

/** @typedef {{ time: number, values: number[] }} Sample */

export class Chart {
  /** @type {Sample[]} */
  #samples = []
  #scale = make('span')
  #series

  /**
   * @param {HTMLElement} container
   * @param {string[]} names of the series
   */
  constructor(container, names) {
    this.#series = names.map((_, i) => ({ area: svg('path', `area series-${i}`), line: svg('path', `line series-${i}`) }))
    const plot = svg('svg', 'plot')
    plot.setAttribute('viewBox', '0 0 100 100')
    plot.setAttribute('preserveAspectRatio', 'none')
    plot.append(...this.#series.flatMap(({ area, line }) => [area, line]).reverse())
    container.role = 'img'
    container.ariaLabel = `Chart of ${names.join(' and ')} over the last minute`
    container.append(make('p', {}, this.#scale, make('span', {}, 'last minute')), plot)
  }

  /**
   * @param {number} time in milliseconds
   * @param {...number} values one for each series
   */
  add(time, ...values) {
    this.#samples = this.#samples.filter((old) => old.time < time && old.time >= time - SPAN_MS)
    this.#samples.push({ time, values })

    const top = roundUp(Math.max(...this.#samples.flatMap((sample) => sample.values)))
    setText(this.#scale, compact(top))
    const runs = unbrokenRuns(this.#samples)
    const x = (/** @type {Sample} */ sample) => (100 - (100 * (time - sample.time)) / SPAN_MS).toFixed(2)
    this.#series.forEach(({ area, line }, i) => {
      const points = (/** @type {Sample[]} */ run) =>
        run.map((sample) => `${x(sample)},${(100 - (100 * sample.values[i]) / top).toFixed(2)}`).join(' ')
      line.setAttribute('d', runs.map((run) => `M${points(run)}`).join(''))
      area.setAttribute('d', runs.map((run) => `M${points(run)}V100H${x(run[0])}Z`).join(''))
    })
  }
}

/** @param {Sample[]} samples */
function unbrokenRuns(samples) {
  /** @type {Sample[][]} */
  const runs = []
  let previous = -Infinity
  for (const sample of samples) {
    if (sample.time - previous > GAP_MS) runs.push([])
    runs.at(-1)?.push(sample)
    previous = sample.time
  }
  return runs
}

/**
 * The first of 2, 5, 10, 20, 50… above value.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)))
  return power * ([2, 5].find((step) => step * power > value) ?? 10)
}

/**
 * @param {'svg' | 'path'} tag
 * @param {string} classes
 */
function svg(tag, classes) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag)
  element.setAttribute('class', classes)
  return element
}
