//go:build linux

package main

import (
	"encoding/binary"
	"iter"
)

const wireBytes = 2 // the other wire type that Centrifugo uses is 0, a number

func appendNumber(dst []byte, number, value uint64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(dst, number<<3), value)
}

func appendBytes(dst []byte, number uint64, value []byte) []byte {
	return append(binary.AppendUvarint(binary.AppendUvarint(dst, number<<3|wireBytes), uint64(len(value))), value...)
}

type field struct {
	number, value uint64
	bytes         []byte
}

// fields decodes in place, since a library's allocations would make the generator the limit.
func fields(message []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		for len(message) > 1 {
			key := message[0] // two bytes only beyond field 15, which is of no interest
			value, n := binary.Uvarint(message[1:])
			if key >= 0x80 || n <= 0 {
				return
			}
			f := field{number: uint64(key >> 3), value: value}
			if message = message[1+n:]; key&7 == wireBytes {
				f.bytes = message[:min(value, uint64(len(message)))]
				message = message[len(f.bytes):]
			}
			if !yield(f) {
				return
			}
		}
	}
}

func find(message []byte, number uint64) []byte {
	for f := range fields(message) {
		if f.number == number {
			return f.bytes
		}
	}
	return nil
}
