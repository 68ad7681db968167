import { useCall } from '@hermod-broker/client/react'
import { Problem, useAction } from './action.jsx'
import { Composer } from './Composer.jsx'
import { textOf } from './format.mjs'
import { useStored } from './stored.mjs'

/** @param {{ me: import('./api.mjs').User }} props */
export function Assistant({ me }) {
  const user = `${me.team}/${me.name}`
  const { start, cancel, status, text, partial, result, error } = useCall('assistant', { persist: user })
  const [question, setQuestion] = useStored(`question ${user}`)
  const stopping = useAction()

  /** @param {string} prompt */
  function ask(prompt) {
    setQuestion(prompt)
    start(prompt)
  }

  return (
    <section className="card" aria-label="Assistant">
      <div className="heading">
        <h2 className="grow">Assistant <small>A stand-in, not a language model</small></h2>
        {status === 'running' && <button disabled={stopping.busy} onClick={() => stopping.run(cancel)}>Stop</button>}
        {status === 'failed' && <button onClick={() => ask(question)}>Try again</button>}
      </div>
      {status === 'idle' ? <p className="quiet">Ask anything, and reload the page while the answer comes.</p> : <>
        <p className="question">{question}</p>
        <article aria-busy={status === 'running'}>{result === undefined ? text : textOf(result)}</article>
      </>}
      {status === 'running' && !text && <p className="quiet">Waiting for a worker…</p>}
      {partial && status !== 'done' && <p className="notice" role="alert">Parts of this answer were lost.</p>}
      {status === 'cancelled' && <p className="quiet">Stopped.</p>}
      <Problem error={error ?? stopping.error} />
      <Composer me={me} label="Ask the assistant" button="Ask" onSubmit={ask} disabled={status === 'running'} />
    </section>
  )
}
