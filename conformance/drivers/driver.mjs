// Drives the JavaScript client for the scenarios. ../driver_test.go has the protocol, and ../client_test.go the commands.
import { Buffer } from 'node:buffer'
import console from 'node:console'
import { stdin, stdout } from 'node:process'
import { createInterface } from 'node:readline'
import WebSocket from 'ws'
import Hermod from '../../js/client.mjs'

// The client logs what a worker throws.
const logError = console.error
console.error = (...values) => values.some((value) => value?.onPurpose) || logError(...values)

/** What each command has made, by its number. */
const things = new Map()

const report = (n, fields) => stdout.write(`${JSON.stringify({ n, ...fields })}\n`)
const bodyText = (body) => (typeof body === 'string' ? body : `binary ${Buffer.from(body)}`)
const listText = (entries) => `[${entries.join(' ')}]`
const errorText = ({ code, message }) => (code === 'failed' ? `error failed ${message.replace(/^failed: /, '')}` : `error ${code ?? message}`)
const onErrorOf = (n) => (error) => report(n, { event: errorText(error) })

function connect(_, { n, urls, token, asks }) {
  const waiting = []
  const ask = ({ endpoints }) => new Promise((resolve) => {
    waiting.push(resolve)
    report(n, { asks, endpoints })
  })
  const client = new Hermod(urls, { WebSocket, token: asks ? ask : token })
  things.set(n, Object.assign(client, { waiting }))
  return new Promise((resolve, reject) => {
    let opened = false
    client.on('error', (error) => client.state === 'closed' && reject(error))
    client.on('state', (state) => {
      if (opened) report(n, { event: state })
      else if (state === 'open') resolve((opened = true))
    })
  })
}

function subscribe(client, { n, target, after, last, latest, echo }) {
  return new Promise((resolve, reject) => {
    let onError = reject
    things.set(n, client.subscribe(target, (body, { id, topic, from }) => report(n, { event: bodyText(body), id, topic, from }), {
      after, last, latest, echo,
      onReady({ partial }) {
        onError = onErrorOf(n)
        resolve({ answer: partial ? 'partial' : 'ok' })
      },
      onLost: ({ reason }) => report(n, { event: `lost ${reason}` }),
      onError: (error) => onError(error),
    }))
  })
}

async function history(client, { target, after, before, last, latest, limit }) {
  const { messages, next, more, partial, lost } = await client.history(target, { after, before, last, latest, limit })
  const words = [listText(messages.map(({ body }) => bodyText(body))), more && 'more', partial && 'partial', lost && `lost ${lost}`]
  return { answer: words.filter(Boolean).join(' '), id: messages[0]?.id, next }
}

function followMap(method, text) {
  return (client, { n, target }) => {
    things.set(n, client[method](target, (all) => report(n, { event: listText([...all].map(text).sort()) }), { onError: onErrorOf(n) }))
  }
}

function work(client, { n, target, concurrency }) {
  const jobs = new Map()
  const run = (body, job) => new Promise((resolve, reject) => {
    const name = `${body} try ${job.try}`
    const onAbort = () => {
      report(n, { event: `aborted ${name}` })
      reject(job.signal.reason)
    }
    const ending = (end) => (outcome) => {
      job.signal.removeEventListener('abort', onAbort)
      end(outcome)
    }
    job.signal.addEventListener('abort', onAbort)
    jobs.set(name, { write: job.write, finish: ending(resolve), fail: ending(reject) })
    report(n, { event: name })
  })
  things.set(n, { jobs, ...client.work(target, run, { concurrency, onError: onErrorOf(n) }) })
}

async function followCall(n, call) {
  things.set(n, call)
  for await (const part of call) report(n, { event: `${part} try ${call.try}` })
  await call.result.then((result) => report(n, { event: `done ${result}${call.partial ? ' partial' : ''}` }), onErrorOf(n))
}

/** Each gets the thing that it is done to. If it returns a promise, the command is answered with that. */
const commands = {
  connect, subscribe, history, work,
  token: (client, { body }) => void client.waiting.shift()(body),
  close: (client) => client.close(),
  refresh: (client) => client.refresh(),
  send: (client, { target, body, binary, key }) => client.send(target, binary ? Buffer.from(body) : body, { key }),
  set: (client, { target, body, ifId }) => client.set(target, body, { ifId }),
  delete: (client, { target }) => client.delete(target),
  get: (client, { target }) => client.get(target).then((value) => ({ answer: value?.body ?? 'none', id: value?.id })),
  watch: followMap('watch', ([topic, { body }]) => `${topic}=${body}`),
  who: followMap('who', ([, { body }]) => body),
  join: (client, { n, target, body }) => void things.set(n, client.join(target, body, { onError: onErrorOf(n) })),
  update: (membership, { body }) => membership.update(body),
  stop: async (thing) => void (thing.leave ?? thing)(),
  write: async ({ jobs }, { target, body }) => jobs.get(target).write(body),
  finish: ({ jobs }, { target, body }) => jobs.get(target).finish(body),
  fail: ({ jobs }, { target, body, final, delay }) => jobs.get(target).fail(Object.assign(new Error(body), { final, delay, onPurpose: true })),
  drain: (worker) => worker.drain(),
  call: (client, { n, target, body, key, wait }) => void followCall(n, client.call(target, body, { key, wait })),
  resume: (client, { n, target, key }) => void followCall(n, client.resume(target, key)),
  cancel: (call) => call.cancel(),
}

for await (const line of createInterface(stdin)) {
  const command = JSON.parse(line)
  commands[command.do](things.get(command.on), command)?.then(
    (fields) => report(command.n, { answer: 'ok', ...fields }),
    (error) => report(command.n, { answer: errorText(error) }),
  )
}
