package arena

import (
	"math/bits"
	"unsafe"

	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
)

// blocks is free memory, kept by the buddy system: each block lies at a multiple of its size, and two free halves
// become a whole. So what small chunks have left can serve the larger ones of topics that have grown.
type blocks struct {
	stacks [classes][]*byte // by size
	places shrinkmap.Map[uintptr, place]
	bytes  int
}

// place is where in the stacks a block is.
type place struct{ class, index int32 }

func class(size int) int { return bits.TrailingZeros(uint(size / Smallest)) }

func address(first *byte) uintptr { return uintptr(unsafe.Pointer(first)) }

func (s *blocks) put(b []byte) {
	first, size := unsafe.SliceData(b), cap(b)
	for ; size < Largest; size *= 2 {
		buddy := s.places.Get(address(first) ^ uintptr(size))
		if buddy.index == 0 || int(buddy.class) != class(size) {
			break
		}
		if other := s.remove(buddy); address(other) < address(first) {
			first = other
		}
	}
	s.push(first, class(size))
}

// get returns nil if no block is large enough.
func (s *blocks) get(size int) []byte {
	for c := class(size); c < classes; c++ {
		if n := len(s.stacks[c]); n > 0 {
			b := unsafe.Slice(s.remove(place{int32(c), int32(n)}), Smallest<<c)
			for c--; c >= class(size); c-- {
				s.push(&b[Smallest<<c], c)
			}
			return b[:0:size]
		}
	}
	return nil
}

// commonest returns the size of which there are the most bytes.
func (s *blocks) commonest() int {
	most := 0
	for c := range classes {
		if len(s.stacks[c])<<c > len(s.stacks[most])<<most {
			most = c
		}
	}
	return Smallest << most
}

// push counts a block's index from 1, so that the zero place is none.
func (s *blocks) push(first *byte, class int) {
	s.stacks[class] = append(s.stacks[class], first)
	s.places.Set(address(first), place{int32(class), int32(len(s.stacks[class]))})
	s.bytes += Smallest << class
}

func (s *blocks) remove(at place) *byte {
	stack := s.stacks[at.class]
	first, last := stack[at.index-1], stack[len(stack)-1]
	stack[at.index-1], s.stacks[at.class] = last, stack[:len(stack)-1]
	s.places.Set(address(last), at)
	s.places.Delete(address(first))
	s.bytes -= Smallest << at.class
	return first
}
