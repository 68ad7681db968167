// A plug to pull between the client and the network. The client is not told: it sees its
// socket close, and does all that it would do in an outage.

export class Plug {
  #in = true
  /** @type {{ close(): void, onclose: ((event: CloseEvent) => unknown) | null } | undefined} */
  #socket

  /** For the client's option of this name. While the plug is out, its sockets never open. */
  WebSocket = new Proxy(WebSocket, {
    construct: (Real, [url]) => (this.#socket = this.#in ? new Real(url) : { close() {}, onclose: null }),
  })

  get in() {
    return this.#in
  }

  set in(value) {
    if (value === this.#in) return
    this.#in = value
    // A real close event would wait for the broker's answer.
    this.#socket?.onclose?.(new CloseEvent('close', { code: 1006 }))
    this.#socket?.close()
    // As when a network comes back, this cuts the client's back-off short.
    if (value) dispatchEvent(new Event('online'))
  }
}
