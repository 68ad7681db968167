// The tables of queues and of one queue's jobs: emptying a queue, and moving dead jobs back.

import { confirmAction } from '../ui/confirm.js'
import { byId, setText, textIn } from '../ui/dom.js'
import { count, countOf, excerpt, moment, size } from '../ui/format.js'
import { Table } from '../ui/table.js'
import { DEAD_SUFFIX, QUEUE_PREFIX } from './admin.js'

/** @typedef {import('./admin.js').Job} Job */

const TONES = /** @type {const} */ ({ waiting: 'plain', delayed: 'warn', running: 'accent', dead: 'bad' })

const nameOf = (/** @type {{ path: string }} */ { path }) => path.slice(QUEUE_PREFIX.length)
const isDead = (/** @type {string} */ queue) => queue.endsWith(DEAD_SUFFIX)

export class Queues {
  #admin
  #queues
  #jobs
  /** The queue whose jobs are on show, if any. */
  #chosen = ''

  /** @param {import('./admin.js').Admin} admin */
  constructor(admin) {
    this.#admin = admin
    this.#queues = this.#queuesTable()
    this.#jobs = this.#jobsTable()
    byId('queues-filter').addEventListener('input', () => this.#queues.restart())
    byId('jobs-requeue').addEventListener('click', () => this.#offerToRequeue())
  }

  async load() {
    await Promise.all([this.#queues.load(), this.#chosen && this.#jobs.load()])
  }

  async restart() {
    await Promise.all([this.#queues.restart(), this.#chosen && this.#jobs.restart()])
  }

  clear() {
    this.#queues.clear()
    this.#choose('')
  }

  /** @param {string} queue */
  showJobs(queue) {
    this.#choose(queue)
    byId('jobs').focus()
    void this.#jobs.load()
  }

  /** @param {string} queue */
  #choose(queue) {
    this.#chosen = queue
    this.#jobs.clear()
    setText(byId('jobs-queue'), queue)
    byId('jobs').hidden = !queue
    byId('jobs-requeue').hidden = !isDead(queue)
  }

  #queuesTable() {
    return new Table('queues', {
      fetch: async (after) => {
        const filter = textIn('queues-filter').replace(/^\/((pull|push|call)\/)?/, '')
        const { topics, next } = await this.#admin.topics(QUEUE_PREFIX + filter, after)
        return { items: topics, next, blank: filter ? `No queue starts with ${filter}` : 'No queue has jobs or workers.' }
      },
      key: nameOf,
      columns: [
        { title: 'Queue', kind: 'code', text: nameOf },
        { title: 'State', text: (queue) => stateOfQueue(queue).text, tone: (queue) => stateOfQueue(queue).tone },
        { title: 'Workers here', kind: 'number', text: ({ subscribers }) => count(subscribers) },
        { title: 'Waiting', kind: 'number', text: ({ messages }) => count(messages) },
        { title: 'Running', kind: 'number', text: ({ taken = 0 }) => count(taken) },
        { title: 'Size', kind: 'number', text: ({ bytes }) => size(bytes) },
      ],
      actions: [
        { label: 'Jobs', name: (queue) => `Jobs of ${nameOf(queue)}`, run: (queue) => this.showJobs(nameOf(queue)) },
        { label: 'Empty', name: (queue) => `Empty ${nameOf(queue)}`, run: (queue) => this.#offerToEmpty(nameOf(queue)) },
      ],
    })
  }

  #jobsTable() {
    const stateOfJob = (/** @type {Job} */ { state }) => (state === 'waiting' && isDead(this.#chosen) ? 'dead' : state)
    return new Table('jobs', {
      fetch: async (page) => {
        const { jobs, next } = await this.#admin.jobs(this.#chosen, page)
        return { items: jobs, next, blank: 'This queue has no jobs.' }
      },
      key: ({ id }) => id,
      columns: [
        { title: 'Id', kind: 'code', text: ({ id }) => id },
        { title: 'Body', kind: 'code', text: ({ body, binary }) => excerpt(binary ? fromBase64(body) : body) },
        { title: 'Reason', kind: 'code', text: ({ reason }) => reason ?? '' },
        { title: 'State', text: stateOfJob, tone: (job) => TONES[stateOfJob(job)] },
        { title: 'Tries', kind: 'number', text: (job) => (job.try ? count(job.try) : '') }, // a dead job's count starts again
        { title: 'Since', kind: 'number', text: ({ ts }) => moment(ts) },
      ],
      actions: [
        {
          label: 'Requeue',
          name: ({ id }) => `Requeue ${id}`,
          offered: ({ state }) => isDead(this.#chosen) && state !== 'running',
          run: ({ id }) => this.#offerToRequeue(id),
        },
      ],
    })
  }

  /** @param {string} queue */
  async #offerToEmpty(queue) {
    const effect = 'Every job that waits or is delayed in this queue is dropped for good. Running jobs stay with their workers.'
    if (!(await confirmAction('Empty queue', queue, effect))) return
    const emptied = this.#admin.emptyQueue(queue).then(({ dropped }) => `Dropped ${countOf(dropped, 'job')} from ${queue}`)
    await this.#queues.report('Emptying…', emptied)
  }

  /** @param {string} [id] Without it, all jobs of the chosen queue. */
  async #offerToRequeue(id) {
    const dead = this.#chosen
    const target = dead.slice(0, -DEAD_SUFFIX.length)
    const effect = `${id ? 'This job' : 'Every job in this queue'} moves to the back of “${target}” with no failures, and a worker will run it again.`
    if (!(await confirmAction(id ? 'Requeue job' : 'Requeue all jobs', id ?? dead, effect))) return
    const moved = this.#admin.requeue(dead, id).then((answer) => `Moved ${countOf(answer.moved, 'job')} to ${target}`)
    await this.#jobs.report('Moving…', moved)
  }
}

/**
 * @param {import('./admin.js').Topic} queue
 * @returns {{ text: string, tone: import('../ui/dom.js').Tone }}
 */
function stateOfQueue(queue) {
  if (isDead(nameOf(queue)) && queue.messages) return { text: 'dead jobs', tone: 'bad' }
  if (queue.taken) return { text: 'working', tone: 'good' }
  return { text: queue.messages ? 'waiting' : 'idle', tone: queue.messages ? 'warn' : 'plain' }
}

/** @param {string} text */
function fromBase64(text) {
  const characters = atob(text)
  return new Uint8Array(characters.length).map((_, i) => characters.charCodeAt(i))
}
