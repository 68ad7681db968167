import { Problem, useAction } from './action.jsx'
import { useStored } from './stored.mjs'

/**
 * A field that keeps its text, also through a reload, until `onSubmit` has succeeded.
 * @param {object} props
 * @param {import('./api.mjs').User} props.me
 * @param {string} props.label
 * @param {string} props.button
 * @param {(text: string) => unknown} props.onSubmit
 * @param {() => void} [props.onType]
 * @param {boolean} [props.disabled]
 * @param {import('react').ReactNode} [props.children] More controls.
 */
export function Composer({ me, label, button, onSubmit, onType, disabled, children }) {
  const [draft, setDraft] = useStored(`draft ${me.team}/${me.name} ${label}`)
  const { run, busy, error } = useAction()

  async function submit() {
    await onSubmit(draft.trim())
    setDraft((now) => (now.startsWith(draft) ? now.slice(draft.length) : now)) // keeps what was typed meanwhile
  }

  return <>
    <Problem error={error} />
    <form className="composer" onSubmit={(event) => { event.preventDefault(); run(submit) }}>
      <input aria-label={label} placeholder={label} value={draft} onChange={(event) => { setDraft(event.target.value); onType?.() }} />
      {children}
      <button className="primary" disabled={disabled || busy || !draft.trim()}>{busy ? 'Sending…' : button}</button>
    </form>
  </>
}
