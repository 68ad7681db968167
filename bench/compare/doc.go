//go:build linux

// Command compare measures Hermod beside its peers, and against itself as it grows. It runs on Linux, in the
// repository's root, and -h lists its options. docs/performance.md has the results.
//
//	make bench                                      # every peer
//	make bench-growth                               # Hermod at one size and at ten times that
//	make bench ARGS='-rows ^nats/ -rounds 3'
//	make bench ARGS='-baseline /path/to/older/hermod uws/pairs:4,16KiB,utf8'
//
// This needs Linux, two quiet cores, npm and a file limit of 20,000. It installs Bun, nats-server and Centrifugo
// into ./bin at pinned versions, and runs them on loopback with their usage reporting off. Each peer's settings
// are in the file of its name.
//
// # Method
//
// Each round starts fresh servers on one core, with the generator of hermod bench on another. The two sides take
// turns every tenth of a second; in idle, in resume, with over 15,000 connections and while profiling, one runs
// after the other.
//
// fanout and paced have 1,000 subscribers, pairs 500 topics, resume 5,000 subscribers and idle 10,000. Throughput
// is deliveries per CPU-second of the server, kernel time included, which still means something when the generator
// is the limit; the tables mark such figures. They go to standard output, and bin/bench/ gets chart.svg and each
// run's figures in results.jsonl.
//
// Hermod meets each peer on the route that offers the same: uWebSockets on /pub and /sub, NATS on /multi, and
// Centrifugo, with history and in Protobuf, on /multi?meta=1. A warm row is measured once the window is full.
//
// # Cold starts, TLS, POST and event streams
//
//   - A cold row is measured from a fresh server's second burst on, so it pays for the pages of a window that is
//     filling. Rows that are neither cold nor warm have 0.3 s of load first.
//   - In a tls row each server does its own TLS, with the same certificate. Handshakes are not timed. idle,tls is
//     the growth of resident memory for each connection, so it includes what the handshakes left behind.
//   - uws/post sends bodies of 128 bytes to 100 topics with no subscribers, on 16 kept connections with one request
//     in flight on each. Bun reads the body, publishes it and answers with an id. Hermod also keeps it in the window.
//   - ceiling/… and keeper/… set Hermod against the bare relays in ceiling.go.
//   - sse/… give the subscribers event streams over HTTP/1.1 on one side and WebSockets on the other. The publisher
//     has a WebSocket on both. A stream may be chunked or end with its connection, and each event's data is checked
//     as a WebSocket's message is.
//
// # Values
//
// The rows kv/… compare /set and /get on /multi?meta=1 with NATS's key-value store over WebSocket, which gets the
// requests that its Go client makes by default. Each row runs with --memory against memory storage, and with
// Hermod's defaults against file storage with sync_interval: always. The files are in TMPDIR. Every set is
// answered, and every value is checked against its key.
//
//   - kv/watch: 1,000 watchers of 100 keys, with 32 sets in flight. No value is replaced before every watcher has
//     it, so none can be skipped. It measures deliveries per CPU-second.
//   - kv/load: One watcher connects and loads 100,000 values. NATS is filled without syncs, which are not part of
//     a read. It measures time to load.
//   - kv/set: 256 sets in flight over 1,000 keys, which are read back at the end. It measures sets per CPU-second.
//
// # Presence, calls and jobs
//
// The rows presence/… compare /join and /who with Centrifugo, which has presence and its join and leave messages
// on. The handshakes are not counted. In calls/small, one worker echoes 64 calls in flight, and Hermod has
// --memory.
//
// # Named logs, HTTP and compression
//
//   - logs/… put the same topics into eight named logs, and into one.
//   - http/batch sets POST /multi with 100 messages against single POSTs, on 16 connections and with no
//     subscribers.
//   - http/history reads pages of 100, forwards and backwards, from all over a window of 500,000 messages and one
//     of 50,000.
//   - compress/fanout is against Bun's shared compressor. The publisher sends uncompressed to both.
//   - compress/idle compares the memory of an idle connection with compression and without.
//
// # Where the time goes
//
// Profiles of the rows that miss their goals show this:
//
//   - pairs:16. The kernel takes 60% of the time, and no function of Hermod's takes 2%.
//   - pairs:4 from a cold start. The kernel's clearing of the window's pages takes up to 45% of the time. In a virtual
//     machine that has given its free memory back to the host, the same 256 MiB take from 30 to 400 ms.
//   - post. The kernel takes half of the time, the handler a fifth, and net/http's parser a tenth.
//   - resume. The kernel takes 46% of the time, and reading the backlog about a tenth.
//   - kv/set in memory. About 30% is decoding a value's record and filing it in the tree, 20% reading the request,
//     12% encoding the record and 10% the answer.
//   - calls/small. 14% is queueing and delivering the job, 13% reading requests, 11% naming the call, 10%
//     subscribing, 8% each the ack and sending the end, and 11% the collector.
//
// The lead over NATS and Centrifugo in fanout:32 depends on how many reads their clients need for the 32 messages.
// In growth/cores the generator shares the second core, so that row cannot show a gain in speed. Publishers on
// different topics wait for each other only during an append, which -pprof mutex shows.
package main
