package link

// These are the rarer cases of a link, which docs/links.md leaves out.
//
// # Sends
//
// On a new link the edge resumes from its position and repeats its unanswered sends in order. A send without a key
// has one from the edge, so it is not doubled, even if the link comes back on another node or after a --data hub
// has restarted. These keys never push out those of clients. The hub keeps the last 250,000 of them, or up to
// 1,250,000 if clients use few. A send that was under way when a link broke can be doubled if other edges send
// more than that before the link is back.
//
// A subscription with last, latest or since fails with unavailable if the link breaks while both it and a later
// message of the edge are unanswered. That message may be stored already, and the backlog could skip it.
//
// The hub does not remember a refusal. If a link breaks before queue_full has reached the edge, the job is tried
// again, and may then be queued behind a later one of the same /multi connection. A /push socket keeps its order.
//
// On a link that is slow but carries traffic, sends wait for their answers however long that takes. If the link
// breaks when a send has waited for 30 s, all that wait fail with unavailable.
//
// # Loss
//
// A link is a subscription to the whole log. One that is slow is fed from the upstream's window, and costs it no
// more than --max-pending.
//
// Subscribers of the edge get lost in three cases:
//
//   - Messages left the upstream's window before they crossed the link. They get lost with expired, then what was
//     still held. Nothing is repeated.
//   - The hub's history was reset, as by a restart without --data. They get lost with reset.
//   - A client resumes on a new edge, from before the newest message that had left the upstream's window when the
//     edge started. They get lost with expired.
//
// The edge does not learn the topics of messages that never reached it. In the first and last case it therefore
// tells every subscriber whose position is before the gap's end, even one that missed nothing. A cut in which
// nothing left the window causes no loss, however old the last message is.
//
// last does not reach back across such a gap: its backlog begins after the last one that lies before its newest
// message. A backlog of last or latest is partial if a message that belongs in it may have fallen into a gap.
//
// A broker that accepts links spends up to 48 more bytes of --retain-bytes on each message.
//
// # Jobs
//
// If the link is back within 20 s on the same node, the edge's unfinished jobs stay with their workers. Answers
// given meanwhile count, and jobs that were lost on the way are offered again as the same try.
//
// If the edge shuts down, its jobs go back at once. If it crashes or stays away, they go back 20 s after the
// upstream saw the link end. If the upstream restarts, or the link comes back on another node, they can go back
// too, and a worker whose answer came too late gets unavailable for it. In each case a job that finished
// unreported runs again, even without ack.
