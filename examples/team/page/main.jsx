import { HermodProvider } from '@hermod-broker/client/react'
import { StrictMode, useState } from 'react'
import { createRoot } from 'react-dom/client'
import { post } from './api.mjs'
import { SignIn } from './SignIn.jsx'
import { useStored } from './stored.mjs'
import { Workspace } from './Workspace.jsx'

function App() {
  const [stored, setStored] = useStored('user') // for each tab, so that two tabs can be two people
  const [notice, setNotice] = useState('')
  if (!stored) return <SignIn notice={notice} onSignIn={(user) => setStored(JSON.stringify(user))} />
  const me = /** @type {import('./api.mjs').User} */ (JSON.parse(stored))

  function signOut(reason = '') {
    setNotice(reason)
    setStored('')
  }

  // The client calls this for each connection and before a token expires. A revocation ends the connection, so the page hears of it here.
  async function token() {
    try {
      return (await post('token', {}, me)).token
    } catch (error) {
      const { status, message } = /** @type {import('./api.mjs').Refusal} */ (error)
      if (status === 401 || status === 403) signOut(message)
      throw error
    }
  }

  return (
    <HermodProvider key={me.session} url={me.broker} token={token}>
      <Workspace me={me} onSignOut={() => signOut()} />
    </HermodProvider>
  )
}

createRoot(/** @type {HTMLElement} */ (document.getElementById('root'))).render(<StrictMode><App /></StrictMode>)
