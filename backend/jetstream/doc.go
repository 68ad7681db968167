package jetstream

// This file describes what the back end stores, in format version 2. It is kept out of the package comment, since
// users of the package need none of it. Package journal describes the entries of a stream, package codec the
// values and messages that they are made of, and package table the writes of the table. The fixtures in
// internal/engine/testdata have every flag, operation and record of each version.
//
// # Versions
//
// A release opens everything that earlier releases wrote. Any change that an earlier release could misread raises
// the version.
//
// The version is in each stream's metadata (hermod_format) and in each entry. A node that finds a higher one in
// the metadata refuses to start, and writes nothing to that stream. One that reads it in an entry stops reading,
// fails /readyz and sends its subscribers elsewhere.
//
// Version 2 adds the table, whose stream always has that version, and a job's terms, holds, cancelling and
// requeueing, and calls. The log and the jobs keep version 1 until the first revocation or the first use of one of
// those, so that nodes of the first release can run beside later ones. Such nodes would admit revoked tokens and
// run delayed jobs at once, so the node that gets that request first raises the version:
//
//  1. It catches up with the jobs, whose entries show by their stamp which nodes have a table. It refuses the
//     request if one that has none has not left, and wrote within the last 20 s of the clock. A standalone broker
//     skips this, and for a revocation or a named log raises its directory's marker.
//  2. It writes an empty entry of version 2 to the jobs, and one to the log. A node of the first release reads no
//     further.
//  3. It sets both streams' metadata to 2, if NATS lets it. Only then does it store the request.
//
// A node that finds version 2 in either stream writes it to both from then on, and is not ready without its table.
// Each node goes through the steps before its own first revocation of a run, so a raise that was cut short is
// finished. No stored data is rewritten.
//
// # The log
//
// An item of the log is a series of messages.
//
// A part of a call is a message of the log on the topic \x01parts ID, with its job's id. Its peer is its try times
// 2³² plus its number.
//
// A named log is one more stream of the same form. edition.go describes its name and metadata, and directory.go
// the notices by which the nodes agree on the list. The first one raises the version to 2.
//
// # Repeats
//
// Readers keep a key for 126 s of the clock. For each stream they keep up to a million keys of clients, and
// 1,250,000 with those of links. Nodes that started at different entries of the log know different keys, so the
// decision is written down:
//
//  1. The writer, once it has loaded the log, leaves out each message whose key it knows. Hermod-Basis is the
//     sequence number, in decimal, of the last entry that it had read.
//  2. A reader drops a message only if its key came earlier but after that entry, as when two nodes get the same
//     send at once.
//  3. A reader that started later than the entry after the basis cannot always tell. It withholds the message, and
//     subscribers who resume from before it get lost.
//
// In an entry without the header, a reader drops each message whose key it knows.
//
// A flood can push an entry out of the stream while its keys are still needed. So when the oldest key and the last
// copy are both half of MaxBytes from the end, a node writes a copy of all keys, about 19 bytes each, or of the
// newest that fit a third of the stream. A copy is binary messages of the topic \x01keys, which begins with the
// byte 1. They are not delivered. Each has up to 4,096 keys:
//
//	FIELD    TYPE
//	as of    uint                          the last entry that the writer had read
//	to come  uint                          how many keys of the copy follow in later messages
//	keys     key and three ints, repeated  the position and the timestamp of the key's id, and its age in
//	                                       milliseconds; each less that of the key before it in the message
//
// # Ids
//
// A message's position is its entry's sequence number times 2²⁰, plus its place among the entry's messages,
// counted from 1 with repeats included. Place 0 is the point before the first. Clients see TIMESTAMP-POSITION: the
// entry's JetStream timestamp in hex nanoseconds, and the position in decimal. Jobs are numbered in the same way
// in their own stream.
//
// JetStream reuses sequence numbers after a restore or a lost tail, but not with the same timestamp. So a node
// accepts an id only if it has read that entry with that timestamp. It keeps 8 bytes for this for each entry, for
// the last 2,097,152 entries or one for every 128 bytes of --retain-bytes, whichever is more, up to 2²⁷.
//
// # Operations of the jobs
//
// An item of the jobs is one operation: a byte, then its fields. Every node applies them in order to its own copy
// of the queues. A lease names one assignment of a job: its id, the holder (fixed), and the sequence number of the
// entry at which it was assigned (uint). An operation on a lease that is over does nothing. Bytes behind an
// operation's last field are ignored.
//
// Each is listed with its byte, its name, its fields and its effect:
//
//   - 1, push (int queue limit, int total limit, uint batch (from 1), messages of one queue): adds jobs until one
//     does not fit; then refuses the rest of that writer's batch, in later items too.
//   - 2, demand (text queue, uint count): sets how many more jobs of it the writer is to get.
//   - 3, finish (lease): forgets the job.
//   - 4, return (lease): puts it back, and sets the holder's demand to 0.
//   - 5, retry (lease, int delay in nanoseconds, perhaps a byte of flags, perhaps a text reason): counts a try,
//     and puts it back after the delay. With flag 1 the try is excused, and so no failure. With flag 2 the job is
//     a suspect, and without it is none. The reason replaces the job's, unless there is none and the try is
//     excused or the job buried.
//   - 6, bury (lease, text queue, perhaps a text reason): moves it to the back of that queue, marked as buried,
//     with that reason, no tries and no suspicion.
//   - 7, purge (text queue): drops the jobs that no node holds.
//   - 8, leave: puts back the writer's jobs, and drops its demands.
//   - 9, take over: does that to every other node, counting an excused try.
//   - 10, checkpoint (uint entry of the last checkpoint, or 0): if that is right, the writer is to make a
//     snapshot.
//   - 11, snapshot (see Snapshots): changes nothing.
//   - 12, ask: makes a checkpoint due.
//   - 14, cancel (text queue, id, text user): drops that job if it is of that queue and user, and no node holds
//     it.
//   - 15, requeue (text from, text to, id or zero): moves that job, or all that no node holds, to the back of the
//     other queue, with no tries, suspicion, burial or reason.
//   - 16, held (hold, byte answered, one of the operations 3 to 6): carries that out. If the hold has a linger, it
//     is put off for that long. If it is an answer, its name is remembered.
//   - 17, reserve (claim): gives the job that hold, if it is taken on that try and has none.
//   - 18, claim (claim, uint claims seen): assigns the job to the writer, if it has a hold of that worker on that
//     try, and the turn is 0 or one more than its claims. With turn 0 it counts a claim, and does nothing if there
//     are more than were seen.
//   - 19, greet (fixed worker): marks the jobs with a hold of that worker as returned, until they are claimed.
//   - 20, result (result, operation 16 or one of 3 to 6): carries that out. If it ends a call, the end has that
//     result.
//   - 21, cancel call (int total limit, key, byte own, byte second name, id or zero): ends that call as cancelled.
//     If there is none and it is looked for as the writer's own, the cancel is remembered.
//
// A hold is a fixed worker, which is made as a named bus peer is, an int linger and an int timeout in nanoseconds.
// A claim is text queue, id, uint try, uint turn and a hold. A job whose operation is put off counts as taken,
// though no node holds it. Once its time is up the operation is carried out, or an excused retry if the job is
// marked as returned. A job with a hold that goes back by any operation but 16, or with its node, has an excused
// retry put off for its linger. Every such time starts again at a take over, and at a new writer's first entry if
// that comes over 3 s after the last or no node has demands or jobs. Any other end of a returned job but an answer
// is an excused retry too. The name of an answer is the 64-bit FNV-1a of the id's mark and number, the try and the
// worker, each in eight bytes with the lowest first. The last 16,384 are kept.
//
// A call has a record under its job's key, which takes the place of that key for repeats. A finish ends it as
// done. A bury, or a wait that runs out, ends it as failed and forgets the job. A purge or a cancel ends it as
// cancelled, and if a node holds the job then, any operation on its lease only forgets it. A result is text body,
// byte binary, uint parts, and a byte that says whether those were counted. docs/calls.md has the rules for how
// long ends are kept.
//
// A job's size is that of its queue's name, its sender and its body, plus 256 bytes. It fits if the queue's
// waiting and delayed jobs then stay within the queue limit, and all jobs within the total; where there are none
// yet, only its body is counted. One that can be assigned at once, with none waiting before it, is taken while the
// total is below twice its limit. A repeat gets the first's id. A node writes no job that it can tell will be
// refused.
//
// A job with a delay is due at the first entry whose timestamp is a millisecond past its time and its delay. The
// oldest due job of a queue goes to the first node in line with a demand, which moves to the back. A node that has
// written nothing for more than 7 s of the clock is passed over. After 12 s its demands are dropped, and its jobs
// go back with an excused try counted.
//
// # Snapshots
//
// A checkpoint is due once the bytes written since the last exceed 8 MiB plus twice the size of the unfinished
// jobs and the keys. An entry counts as 100 bytes plus the operations that are applied, and a key as 40. On a NATS
// with little storage, it is due sooner, while the snapshot still fits. The node whose checkpoint comes first
// writes the queues as they were after that entry, and then purges all before the entry.
//
// Each item of a snapshot is the byte 11, that entry's sequence number (uint), the item's number from 0 (uint),
// and whole records:
//
//	BYTE  RECORD  FIELDS
//	1     header  int clock, int timestamp of the entry, uint last checkpoint, int bytes written since
//	2     writer  fixed writer, int clock at its last entry, uint its highest number, uint last batch refused
//	3     demand  fixed writer, text queue, uint count; those of one queue in their turn
//	4     key     key, id, int clock when it was stored; oldest first
//	5     job     id, uint order of arrival, int clock when its delay ends or 0, uint tries, byte of flags,
//	              fixed holder or 0, uint entry of its lease or 0, message. Flag 1 is buried. With flag 2, the
//	              delay ends at that Unix time in nanoseconds
//	6     end
//	7     blame   id, uint excused tries, byte suspect
//	9     reason  id, text; after that job's blame
//	10    hold    id, hold, uint claims, byte returned, bytes with the operation that is put off; after that
//	              job's blame. A job that no node holds has the end of its linger as its delay
//	11    answer  fixed name; oldest first
//	12    call    key, the terms of a call, int clock at its end or at that of its wait, int total limit, id
//	              of its job or zero for a remembered cancel, int time, byte end (0, or 1 done, 2 failed, 3
//	              cancelled), int time of the end, uint try, result; the unfinished by id, and then in the
//	              order of their ends
//
// If any job has an excused try, a reason or a hold, or is a suspect, or if there is any answer or call, the first
// end is followed in its own item by the records from 7 on, and those by a second end. The first release stops at
// the first end and ignores the flags of a retry, so it takes every try for a failure.
//
// The header comes twice, writers and demands are sorted by writer and by queue, and jobs by arrival, which is
// numbered from 1, so every node makes the same items. A reader needs none of that. On a NATS with little storage,
// a node uses it to finish a snapshot that has stood still for 3 s, after checking that the stored items are the
// ones that it would write.
//
// A node that starts reads from entry 1, or else restores the first complete snapshot and applies the entries
// after its checkpoint. A snapshot with an item missing, or a record that cannot be decoded, does not count.
//
// # The table
//
// The table holds values, and what the broker keeps for itself, such as revocations. Its stream has the operations
// 10, 11 and 12 with the same meanings, and one of its own: the byte 13, followed by a write. Before a read, a
// node writes an empty item and waits until it has read that back. A standalone broker has no need to.
//
// A checkpoint is due once the bytes written since the last exceed 8 MiB plus the size of the table. An entry
// counts as 1,000 bytes and a write as 400 more than it has, which bounds the time that a start takes. A snapshot
// has the header and writer records, then records of the byte 8 with one part each as bytes, and the end.
//
// Nodes that have dropped different tombstones make different parts. One that cannot finish another's snapshot
// calls for a new checkpoint after 20 s.
//
// # Damage
//
// A node may find:
//
//   - The entry that it read last is gone or has another timestamp. It reads the log from the oldest
//     entry, and subscribers get lost. It loads the jobs or the table again, and watchers of values that differ
//     get lost.
//   - A hole in the stream, or an entry that it cannot decode, an unknown flag or operation included. In the log it starts a new history
//     there, and subscribers get lost. In the jobs or the table it logs an error, and passes over the entry, or
//     only the item at fault.
//   - Neither entry 1 nor a snapshot in the jobs or the table, as after a purge by hand. It asks running nodes for
//     a snapshot. With none after 3 s, or at once in a standalone broker, it logs an error and keeps what is left.
