package e2e_test

// The tests of this package hold Hermod to the behaviour of Mercury 0.017, except in the cases below, where
// the same input has another result on purpose. The tests of those about start-up are in internal/cli.
//
// # Topics and routes
//
//   - Publishing to a/b/. Mercury: skips subscribers of a/b. Hermod: reaches a/b/, a/b and a. Reason: Every parent
//     hears its children.
//   - A bad escape, such as %zz. Mercury: part of the topic. Hermod: 400. In an HTTP request line it is a bare
//     one, from Go's HTTP server. Reason: Such a topic would equal the one spelled %25zz.
//   - A topic that is not UTF-8, such as %E9. Mercury: read as Latin-1. Hermod: 400. Reason: Different bytes
//     should not name one topic.
//   - A control character in a topic. Mercury: accepted. Hermod: 400. Reason: CR LF ends the endpoint on /multi.
//   - A long topic. Mercury: 404 from about 8 KiB. Hermod: 400 above 1,024 bytes or 64 segments. Reason: It bounds
//     the work for each message.
//   - Error pages. Mercury: HTML; a debug page in development mode. Hermod: a line of text. Reason: Debug pages
//     expose the server.
//   - The example app at /. Mercury: served in development mode. Hermod: the console takes its place. Reason: It
//     loads scripts from a CDN and does not escape messages.
//
// # Messages
//
//   - A binary frame. Mercury: arrives as text, each byte read as Latin-1. Hermod: arrives as the same binary
//     frame. Reason: Bodies are not altered.
//   - A POST that is not ASCII. Mercury: encoded twice: é arrives as Ã©. Hermod: same bytes: text if they are
//     UTF-8 and not application/octet-stream, else binary. Reason: Bodies are not altered.
//   - A multipart POST, or text with U+FFFF. Mercury: arrives empty. Hermod: arrives whole. Reason: Bodies are not
//     altered.
//   - A text frame that is not UTF-8. Mercury: arrives empty. Hermod: not delivered; the sender is closed with
//     1007. Reason: RFC 6455 requires it.
//   - Largest WebSocket message. Mercury: 256 KiB. Hermod: 1 MiB; set by --max-message or MOJO_MAX_WEBSOCKET_SIZE,
//     up to 16 MiB. Reason: One default for every way of sending.
//   - Largest POST. Mercury: about 16 MiB. Hermod: 1 MiB; set by --max-message or MOJO_MAX_MESSAGE_SIZE, up to 16
//     MiB. Reason: One default for every way of sending.
//   - A POST over the limit. Mercury: cut short, delivered, 200. Hermod: 413, and nothing is delivered. Reason:
//     Part of a message is a wrong message.
//   - A POST with a Content-Encoding. Mercury: delivered packed. Hermod: gzip is unpacked; others get 415. Reason:
//     Subscribers do not see the header.
//   - The answer to a POST. Mercury: empty. Hermod: empty, with a Hermod-Id header. Reason: A subscriber can
//     resume from the id.
//   - Expect: 100-continue. Mercury: no interim answer. Hermod: answered. Reason: Clients otherwise pause before
//     they send.
//
// # Push and pull
//
//   - A push with no puller. Mercury: lost; a POST gets 500. Hermod: held in order; a POST gets 200. When the
//     queue is full, a POST gets 503 and a socket waits. Reason: Restarting workers should not lose jobs.
//   - A puller joins. Mercury: placed after the newest puller. Hermod: placed behind all that are waiting for a
//     turn. Reason: A plain rotation gives each the same wait.
//   - A puller leaves. Mercury: a turn may be skipped or repeated, or all pushes fail until another joins. Hermod:
//     the next in line goes on. Reason: No job should fail while a puller is there.
//   - A puller stops reading. Mercury: keeps getting its share. Hermod: passed over once its outbox is full or it
//     has answered no ping for 5 s. If it is dropped, its jobs go to another. Reason: The others can do the work.
//
// # Connections
//
//   - A subscriber falls behind. Mercury: buffered for without limit, even after it leaves. Hermod: fed from the
//     replay window; closed with 4008 if it falls out of that. Reason: Memory stays bounded, and loss is never
//     silent.
//   - Pings. Mercury: none are sent. Hermod: one every 25 s (--ping); a peer that shows no life for two periods is
//     dropped. Reason: Dead peers go, and proxies keep quiet sockets open.
//   - -i, the inactivity timeout. Mercury: reset by any traffic. Hermod: reset by messages either way and by the
//     client's pings; not by the broker's pings, their pongs, or ticks. Reason: The heartbeat would keep it from
//     ever expiring.
//   - An idle HTTP connection. Mercury: closed after 5 s. Hermod: closed after 620 s (--keep-alive). Reason: Load
//     balancers reuse theirs for up to 600 s.
//   - More clients than -c. Mercury: they hang until there is room. The default is 1,000. Hermod: 503. The default
//     is what the file limit allows. Reason: A refused client can try elsewhere.
//   - A handshake with no valid key, or a version other than 13. Mercury: accepted. Hermod: 400 for the key, 426
//     for the version. Reason: RFC 6455 requires it.
//   - SIGINT, SIGTERM. Mercury: sockets are cut (1006). Hermod: queued messages are written, then sockets close
//     with 1001. Reason: Clients can tell a restart from a fault.
//   - SIGHUP. Mercury: ends the process. Hermod: reloads the TLS files. Reason: A closed terminal should not drop
//     clients.
//
// # Origins
//
//   - Matching. Mercury: any substring, case-sensitive. Hermod: whole labels, in any case. Reason: Anyone can
//     register notexample.com.
//   - A scheme and host with no port. Mercury: any port. Hermod: the default port. Reason: Another port is another
//     origin.
//   - A pattern that cannot match. Mercury: refuses its clients. Hermod: stops the start. Reason: The mistake
//     shows at once.
//   - Empty text in a list. Mercury: accepted. Hermod: stops the start. Reason: It names no origin.
//   - CORS headers on a POST. Mercury: none. Hermod: sent to allowed origins, and only with --allow-origin or
//     allow_origin. Reason: Those pages can read the answer.
//
// # Start-up
//
//   - Who is served. Mercury: everyone. Hermod: the broker's own machine, or everyone with --open. Reason: Any
//     site's page could read a developer's broker.
//   - Default address. Mercury: http://*:3000. Hermod: http://127.0.0.1:3000; an address open to the network gets
//     a warning. Reason: With --open, whoever reaches the port can send and receive.
//   - An unknown flag, a bad value or a stray word. Mercury: starts anyway. Hermod: stops, and names it. Reason: A
//     typing error should not drop a setting.
//   - Exit status of a failed start. Mercury: 2, 98 or 255. Hermod: 1 or 2. Reason: A mistake in the settings can
//     be told from other failures.
//   - version. Mercury: an error. Hermod: prints the version. Reason: Bug reports need it.
//   - PLACK_ENV. Mercury: stops the start. Hermod: the last fallback for the mode. Reason: Mercury's manual
//     describes it so.
//   - Log. Mercury: traces each request. Hermod: warnings and errors (--log-level). Web application available at
//     is still printed; Listening at is not. Reason: Problems stand out.
//   - https with missing files. Mercury: starts anyway. Hermod: stops. Reason: The wrong certificate would be
//     served.
//   - https with no cert. Mercury: a certificate that ships with Mojolicious. Hermod: a self-signed one, made at
//     start. Reason: A shipped key is public.
//   - TLS versions and ciphers. Mercury: whatever OpenSSL has. Hermod: TLS 1.2 and 1.3; ciphers picks among ECDHE
//     suites with GCM or ChaCha20. Reason: Go's TLS is used, not OpenSSL.
//   - ca without verify. Mercury: asks for no client certificate. Hermod: requires one. Reason: A ca that checks
//     nothing is a trap.
//   - An unknown parameter in a listen URL. Mercury: ignored. Hermod: stops. Reason: A misspelled cert or ca would
//     weaken TLS.
//   - Where mercury.conf is sought. Mercury: the home, by default the install root. Hermod: the home if one is
//     given, then the working directory. Reason: Mercury's manual promises the working directory.
//   - MOJO_CONFIG names no file. Mercury: ignored. Hermod: stops. Reason: The origin check would be off.
//   - Code in mercury.conf. Mercury: run. Hermod: refused, with its line. Reason: There is no Perl in the broker.
//   - Unknown, misplaced, repeated or dropped keys. Mercury: ignored. Hermod: a warning for each. Stops if
//     allow_origin is lost so. Reason: The origin check would be off.
//   - A list for listen; a byte order mark; UTF-16. Mercury: an error. Hermod: accepted. Reason: -l repeats too,
//     and Windows editors save files so.
