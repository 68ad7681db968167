// Package node puts a broker together, short of its network: a hub, the patterns that are
// mounted on it, and the back end behind them. It is the one place that names every pattern.
//
// # Locks
//
// Locks are taken from top to bottom, and none is held while waiting for the network. Only the first and the last
// are held while a socket is read or written. The small locks of a session's parts are left out: no lock above the
// door's is taken under them.
//
//   - loop.serving keeps a loop's descriptors from being closed while it reads them, for one turn.
//   - Session.mu guards a connection's subscriptions, for one request, tick or refill of its outbox.
//   - The back end's lock guards the order of the log, or the queues, for one append.
//   - feed.mu guards an endpoint's audiences and its readers' positions, for one fan-out or two pages of a
//     backlog.
//   - Log.mu guards the window, the head and the table of feeds, for one append or those pages. At the same level,
//     Queues.mu guards the pullers and leases, for one job.
//   - reader.mu of calls guards what one reader of a reply has been told and sent, for one delivery.
//   - State.mu guards the table, its feeds and its watchers' positions, for one write or one page.
//   - Presence.mu guards the roster, the view and its watchers, for one request, pulse or page. After it, Relay.mu
//     guards the ways to other nodes, for one signal.
//   - leases.mu of the link door guards the jobs that edges have, for one job or one change of a link.
//   - Revocations.mu guards the index of revocations and the open passes, for one lookup or change.
//   - Conn.mu, Outbox.mu and Group.mu guard a socket's state, its queue and the line of outboxes to flush, for a
//     few instructions. The first is also held for the system calls that pause, check or close a socket.
//   - fdTransport.mu keeps a descriptor from being closed and reused, for one system call. A flusher holds those
//     of all the sockets that share the call.
//
// # Buffers
//
//   - A body that was read lies in the loop's read buffer until the batch ends. A back end that answers later
//     copies it.
//   - The window's copy lies in a chunk without pointers, which in a large window is outside the Go heap. It may
//     be evicted at any time, so readers hold Log.mu and copy it.
//   - An encoded frame lies in an outbox.Buffer, which counts its holders, until the last outbox has written it.
//   - A job's body belongs to its queue until the job is finished.
//
// On Linux, an idle WebSocket without TLS has no buffer and no goroutine. Any other has one goroutine that reads,
// and one that writes while there is output.
//
// # Words
//
// These add to the glossary in docs/architecture.md.
//
//   - Attachment: what a pattern keeps for a whole session, such as a worker's jobs.
//   - Grant, pass: a grant is the paths that a token allows. A pass holds one session to its grant, its token's
//     expiry, revocations and the rate limit.
//   - In flight: passed to the back end, and not yet answered.
//   - Log, head, history: the log is the order of all messages, and the head is its end. A history is one unbroken
//     run of the log; a restart of a broker that keeps it in memory begins another.
//   - Backlog: the past messages that a subscription asks for as it starts.
//   - Reader, feed, audience: a reader is a position in the log. A feed is all readers of one endpoint, and an
//     audience is those of them that are at the head and want the same bytes.
//   - Behind, lag: a reader is behind if it reads from the window. Lag is how far a whole node trails the log.
//   - Table, tombstone: the table has the current value of each topic, and is the same on every node. A tombstone
//     records a deletion for a while.
//   - Space: a part of the table with a quota of its own. Clients' values are one, and revocations and
//     MatsSocket's sessions each have a private one.
//   - Watcher, listing: a watcher is a subscription to /get or /who. Its listing is what it is sent before its ok.
//   - Signal, relay: a signal is a message among nodes that is not stored and may be lost. The relay passes
//     signals on, between the back end and the edges.
//   - Claim, roster, view: a claim is one node's word that a member is there. The roster merges the claims of all
//     nodes, and the view is what watchers are shown of it.
//   - Puller, worker: a puller is a subscription to a queue. A worker is a session that has pullers.
//   - Lease, receipt: what a node keeps of a job that it has delivered: a lease if the worker will answer, and a
//     receipt if it will only confirm the arrival.
//   - Hold, reserve, claim: a hold puts off the verdict on a job whose worker has lost its connection. To reserve
//     a job is to store who its worker is, and to claim it is to take it to that worker's new node.
//   - Verdict, settle: the verdict is what becomes of a job when a delivery ends. To settle a job is to give it
//     back to the back end with its verdict.
//   - Suspect, parked: a suspect is a job that may have ended a worker's connection. A job is parked if a node has
//     taken it and has no puller for it yet.
package node
