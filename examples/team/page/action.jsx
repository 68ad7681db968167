import { useState } from 'react'

/** Runs what a button does, and keeps whether it is under way and why it failed. */
export function useAction() {
  const [state, setState] = useState(/** @type {{ busy?: boolean, error?: Error }} */ ({}))
  /** @param {() => unknown} action */
  async function run(action) {
    setState({ busy: true })
    try {
      await action()
      setState({})
    } catch (error) {
      setState({ error: /** @type {Error} */ (error) })
    }
  }
  return { ...state, run }
}

/** @param {{ error?: Error }} props */
export function Problem({ error }) {
  return error && <p className="notice" role="alert">{error.message}</p>
}
