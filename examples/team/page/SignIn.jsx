import { Problem, useAction } from './action.jsx'
import { post } from './api.mjs'

/** @param {{ notice: string, onSignIn: (user: import('./api.mjs').User) => void }} props */
export function SignIn({ notice, onSignIn }) {
  const { run, busy, error } = useAction()
  return (
    <form className="card sign-in" onSubmit={(event) => {
      event.preventDefault()
      const fields = Object.fromEntries(new FormData(event.currentTarget))
      run(async () => onSignIn(await post('sign-in', fields)))
    }}>
      <h1>Demo sign-in</h1>
      <p className="quiet">There are no passwords: anyone on this machine can be anyone. The first to join a team owns it. Open a second tab to be a second person.</p>
      <Problem error={error ?? (notice ? new Error(notice) : undefined)} />
      <label>Your name <input name="name" required maxLength={24} autoFocus /></label>
      <label>Your team <input name="team" required maxLength={24} /></label>
      <button className="primary" disabled={busy}>Sign in</button>
    </form>
  )
}
