// Package journal makes a JetStream stream into something that can be relied on:
// what is written appears once and in order, or else its [Entry.Number] shows it, every node
// reads the same entries, and a node knows when they no longer continue what it has read.
//
// The engine's conveniences do not give that. Sequence numbers are reused after a
// restore or a lost tail, an ordered consumer skips over such breaks, and pipelined
// publishing reorders on a change of leader. So one entry is in flight at a time, and
// the reader checks each sequence number, and the timestamp of the one it resumes at.
//
// # Streams
//
// All streams have limits retention, DiscardOld and a duplicate window of one minute, and no limit on the number
// of messages. All have file storage, except that of a named log which retains nothing.
//
// A node creates a stream that is missing; a running one first waits 2 s for NATS to
// remove the old files. At its start it sets the limits, the discard policy, the duplicate window and, if given,
// the replicas to its own, and refuses a stream with another retention or subject. A stream that was made by hand
// keeps its other settings, its storage and metadata among them.
//
// Every node reads all streams whole, each through an ephemeral consumer. While it has none, it asks the leader
// for entries, as requests.go says. A leader that slows every write is replaced, as leader.go says.
//
// # Entries
//
// An entry is one message of a stream, made of the values of package codec. Its Nats-Msg-Id is WRITER.NUMBER, both
// in hex. An entry of the log that has keys also has the header Hermod-Basis, which is [Entry.Basis] in decimal.
//
//	FIELD    TYPE
//	magic    2 bytes          Hm
//	version  byte             1 or 2
//	writer   fixed            random for each stream and each run of a node; never 0
//	number   uint             counts the writer's entries from 1
//	stamp    int              in the log, Unix milliseconds later than the time of every message that the
//	                          writer had read; in the jobs, 2 if the writer has a table and otherwise 0; in
//	                          the table, 0
//	items    bytes, repeated  to the end of the entry
//
// A node packs items into an entry up to 256 KiB; a larger item is alone. An empty item means nothing. An idle
// node writes one every 2 s, to show that it is alive and can read back what it writes. While others write items
// to a stream with replicas, it does so every 0.5 s, to notice a replica that is behind. For the table, it first
// asks NATS for the stream's last entry, and writes nothing if it has read that.
//
// JetStream stores a retry again if it arrives after the duplicate window, as from a connection that was stalled.
// So readers pass over the items of an entry whose number is not above the highest that they have had from its
// writer. They forget a writer once it has been silent for over an hour of the clock, checking whenever the clock
// enters another minute. A node that started after the stream had dropped all of that writer's entries cannot know
// the copy, and takes it for new.
//
// Each stream has a clock, in nanoseconds. Every entry advances it by the difference between its JetStream
// timestamp and that of the entry before, clamped to between 0 and 3 s; the first sets it to 3 s. So all nodes
// agree on it, whatever the servers' clocks do.
package journal
