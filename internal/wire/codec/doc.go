// Package codec writes and reads the values that stored entries, and the frames of broker links, are made of.
// Later releases must go on reading them.
//
// # Values
//
//	TYPE         ENCODING
//	byte         one byte
//	uint, int    a varint as in Protocol Buffers; an int is zigzag-encoded
//	fixed        8 bytes, little-endian
//	bytes, text  a uint length, then that many bytes
//	key          the first 16 bytes of the SHA-256 of four texts: the user, the route such as /pub/, the topic
//	             and the idempotency key. If the last two are 0, the last is set to 1. A key that ends in two
//	             zero bytes is one that a link gave to a send without any
//	id           uint position, fixed timestamp
//
// # Messages
//
// A message is a byte of flags, the fields whose flag is set in this order, and the body as bytes.
//
//	FLAG  FIELD             MEANING
//	1                       the topic is a bus
//	2                       the body is binary
//	4     text              the topic, never empty; without it, that of the message before in the item
//	8     int               the time in Unix milliseconds; without it, that of the message before in the item
//	16    text              the sender's user
//	32    fixed             the bus peer, an odd number: random, or for a named client the start of the
//	                        SHA-256 of two texts, its user and name, with the lowest bit set
//	64    key               the idempotency key
//	128   byte, uint, byte  a job's terms, in version 2: the failures after which it is dead or 0, its delay
//	                        in milliseconds from its time, and 1 if it is a call. Not all are 0. A call's
//	                        terms follow: a key that is its second name or zero, and as uints its wait and how
//	                        long its end is kept, in milliseconds
package codec
