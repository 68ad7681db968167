// Package limit has the defaults and the ranges that the library, the command and the
// client must agree on, and reads the system's limit on open files.
//
// # Worst-case memory
//
// docs/operations.md sums up these terms, for clients that all do their worst at once. M is --max-message. What
// all clients share takes at most:
//
//   - --retain-bytes for each log: its window.
//   - 24 MiB for each log: the record of what has left its window.
//   - 140 MiB each for every log, the jobs and the sets: up to 1,250,000 idempotency keys.
//   - 128 MiB: the bodies of POST /multi, beyond the first 256 KiB of each.
//   - 128 MiB: MatsSocket sessions.
//   - 2 × --queue-total + M: jobs. One that a worker takes at once may overdraw the total.
//   - 2.5 × --queue-total: leases, 320 bytes for each job that is taken with ack=1, if all jobs are tiny and
//     taken.
//   - --queue-total: the ends of calls.
//   - 1.25 × --state-bytes: values, and the deletions that are remembered.
//   - 1.25 × --presence-bytes: members, and the leaves that slow watchers have yet to get.
//   - --max-pending-total + 2 × M: output that waits. Beyond this, the connections stalled longest are dropped,
//     except those that hold less than an even share; it can overshoot for the moment that takes.
//
// On JetStream, a node that starts during a flood can hold another 140 MiB of keys for two minutes, ids take 20
// MiB to check, and sends wait for the log in up to 32 MiB plus one read of each client. The built-in NATS server
// takes about 64 MiB, and eight copies of the largest message that is on its way. On an edge, jobs and keys are
// the hub's to hold, ids take up to 10 MiB to check, and sends that wait for the upstream take up to 256 MiB, and
// as much again while they are written.
//
// Each client, of up to -c, takes at most:
//
//   - 256 KiB: the connection, with TLS and its buffers for reading and writing.
//   - 2 × (M + 8 KiB): an unfinished incoming message, in buffers that double.
//   - --max-subscriptions × 5 KiB: subscriptions, on /multi and /matssocket only, each with the longest topic
//     fully percent-encoded.
//   - 2 × M + 10 MiB: on /matssocket, the envelopes of its last read, parsed, and a record of its session.
//   - M + 6 MiB: on a /push socket that is paused for a full queue, the jobs of its last read.
//
// Each HTTP request under way takes at most:
//
//   - 1 MiB: its headers, parsed. An event stream over HTTP/2, or in a program that embeds the broker, keeps them
//     while it is open.
//   - 3 × M: a POST's body, while it is read and copied.
//
// No flag bounds the number of requests. It is at most the file limit over HTTP/1.1, and 250 times that over
// HTTP/2, which only https listeners speak. A proxy that buffers requests, as nginx does, passes on only whole
// ones. The kernel's socket buffers come on top of all this.
//
// Unless GOGC is set, hermod broker lets garbage grow only by as much as the collector has to scan, plus 32 MiB,
// or by a tenth of the heap if that is more. Bodies need no scanning, so a heap of large jobs stays near its live
// size.
package limit
