// Package listen turns listen URLs, in the form that Mojolicious defined, into
// listening sockets.
//
//	URL                                                             LISTENS ON
//	http://127.0.0.1:3000                                           That address and port. A path is ignored
//	http://*:3000                                                   Every IPv4 interface
//	http://[::]:3000                                                Every IPv4 and IPv6 interface
//	http://127.0.0.1, http://127.0.0.1:0                            A free port
//	https://*:443?cert=server.crt&key=server.key                    TLS, with HTTP/1.1 and HTTP/2. WebSockets
//	                                                                use HTTP/1.1
//	https://127.0.0.1:3000                                          TLS with a self-signed certificate for
//	                                                                localhost, made anew at each start
//	http+unix://%2Frun%2Fhermod.sock, http+unix:///run/hermod.sock  A Unix socket
//
// A Unix socket's file is removed at exit. One left by a killed process is replaced; a socket in use, or any other
// file at that path, stops the broker.
//
// Parameters are form-encoded, so write %2B for a plus and %2C for a comma. An unknown one is an error.
//
//   - reuse=1: Shares the port with other processes (SO_REUSEPORT). Brokers on one port do not share messages. Not
//     on Windows.
//   - fd=3: Uses a listening socket that the parent process passed on, as systemd does. Host and port are ignored.
//     Not on Windows.
//   - single_accept=1: Accepted; connections are always taken one at a time.
//   - cert=FILE, key=FILE: The certificate chain and its key, in PEM.
//   - HOST_cert=FILE, HOST_key=FILE: The pair for clients that ask for exactly HOST, as in example.com_cert.
//   - ca=FILE: The authorities that sign clients' certificates, in PEM. Clients must then show one, unless verify
//     says otherwise.
//   - verify=MODE: 0x00 asks for no client certificate, 0x01 checks one if it is sent, 0x03 requires one. The last
//     two need ca.
//   - version=LIST: TLSv1_2 or TLSv1_3 for that version alone, or SSLv23 for both, with exclusions such as
//     SSLv23:!TLSv1_2. Older versions are never offered.
//   - ciphers=LIST: TLS 1.2 suites, with colons between: OpenSSL or IANA names of ECDHE suites with GCM or
//     ChaCha20, HIGH or DEFAULT for all of those, and exclusions such as !aNULL:!MD5. Anything else is an error.
//     The order, and the suites of TLS 1.3, cannot be chosen.
package listen
