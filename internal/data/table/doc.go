// Package table keeps the current value of each topic, and tombstones for a while.
//
// Each change gets the next id, so "all that has changed since this id" can be answered
// for as long as no later tombstone has been pruned. A table reads no clock: tables that apply the
// same writes have the same values under the same ids. Pruning is each one's own affair.
//
// # Writes
//
// A write is stored as these fields, in the values of package codec:
//
//	FIELD      TYPE
//	kind       byte         1 sets, 2 deletes, 3 deletes the topic and all below it, 4 expires
//	body       bytes        the value, or empty
//	run        fixed        random for each run of a node and each time that it loads the table; never 0
//	time       int          only in kind 4, which ends here: Unix milliseconds
//	message    message      the topic, time, user, key and whether the value is binary, with an empty body
//	expires    int          Unix milliseconds, or 0 for never
//	quota      int          the most bytes that a set may bring its space to, or 0 for no limit
//	condition  id, perhaps  the id that the value must have; all zeros if there must be none
//
// Every node applies the writes in order, and goes by their time and never by its own. A write whose key is known
// changes nothing, and gets the first's id; a key is kept for 126 s. A link's key is also kept for a write that is
// refused, with the position 0 and the mark 1 for a condition or 2 for the quota, and a repeat is refused alike. A
// condition counts a value that is past its time as none. Kind 4 deletes up to 10,000 such values.
//
// A topic that begins with the byte 1 is the broker's own, and its first segment names a space. All other topics
// are one more space. A value counts against its space with its topic, user and body, plus 160 bytes.
//
// Each set and each deleted topic gets the next position, counted from 1, and a deletion of nothing gets one too.
// The other half of an id is the mark of its epoch. The first change from each run begins an epoch, with the run
// as its mark, so an id from before a restore is not taken for a new one. A deletion leaves a tombstone. Each node
// drops those by itself, after --retain or a minute if that is longer, or sooner if they take too much room.
//
// # Snapshots
//
// Each part of a snapshot is a series of these records:
//
//	BYTE  RECORD     FIELDS
//	1     epochs     uint count, at most 128; then an id for each, of its first position and its mark, oldest
//	                 first
//	2     head       id of the last change
//	3     horizon    uint position of the newest tombstone that was dropped
//	4     value      id, int expires, message
//	5     tombstone  the same, with no body
//	6     key        key, id, int Unix milliseconds of its write; oldest first
package table
