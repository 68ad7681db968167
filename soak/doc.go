// Package soak holds the test that keeps a real hub and edge busy with clients that come,
// go, stall, resume, send garbage and run into every limit. They have tokens, and use all six patterns.
//
// An ordinary `go test` runs it for seconds with few clients, and `make soak` at full
// size, with the hub on --data. It needs Linux.
//
// # What makes it fail
//
// The soak fails on a silent gap, a repeat, a reordering, a lost job, a stale value, a member too many, a wrong reply,
// a panic or an exit, and if any of the clients' behaviours never happened. Memory, goroutines, descriptors and the disk must stay flat, within 10% and a small
// constant, and fall back once the clients leave. A broker whose peak resident memory passes MEMORY, 512 MiB by
// default, is killed.
//
// It also fails on any connection that is cut off with no known cause. It overloads the broker on purpose and may
// run on a starved machine, so it counts these, each only with its evidence:
//
//   - The next POST was late for the keep-alive. Evidence: 5 s had passed since the last one began.
//   - The first request, a MatsSocket's HELLO or the token on /multi was sent or read late. Evidence: the
//     connection's age, and for the last two the close code and reason.
//   - Messages expired before they crossed the link. Evidence: 4008, and the edge's log.
//   - No sign of life for two pings. Evidence: the client's own longest silence.
//   - A reader of the flood was shed, as all outboxes were full. Evidence: the broker's log.
//   - The edge had lost its link. Evidence: the edge's log. After an outage of 15 s, jobs without ack may also
//     come twice.
//
// Some memory stays after the clients have left. It is mapped program text, the runtime's tables and stacks, and
// heap pages that a few scattered objects hold: chiefly idempotency keys, which stay for two minutes, MatsSocket
// sessions and the runtime's records of goroutines.
package soak
