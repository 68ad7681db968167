package arena_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hermod-broker/hermod/internal/data/window/arena"
)

func newArena(t *testing.T) *arena.Arena {
	t.Helper()
	a := arena.New()
	b := a.Get(arena.Smallest)
	if b == nil {
		t.Skip("this system's pages or addresses do not suit an arena")
	}
	a.Put(b)
	t.Cleanup(func() { runtime.KeepAlive(a) })
	return a
}

func filled(a *arena.Arena, size int, fill byte) []byte {
	return append(a.Get(size), bytes.Repeat([]byte{fill}, size)...)
}

func TestABlockKeepsItsBytesWhileOthersComeAndGo(t *testing.T) {
	a, random := newArena(t), rand.New(rand.NewPCG(1, 2))
	held := map[byte][]byte{}
	for range 2000 {
		fill := byte(1 + random.IntN(100))
		b, ok := held[fill]
		if !ok {
			size := arena.Largest >> random.IntN(8)
			if held[fill] = filled(a, size, fill); cap(held[fill]) != size {
				t.Fatalf("asked for %d bytes and got %d", size, cap(held[fill]))
			}
			continue
		}
		if bytes.Count(b, []byte{fill}) != len(b) {
			t.Fatalf("a block of %d bytes was changed", len(b))
		}
		delete(held, fill)
		if a.Put(b); a.InUse() != (len(held) > 0) {
			t.Fatalf("InUse is wrong about the %d blocks in use", len(held))
		}
	}
}

func TestOneBlockDoesNotPinItsNeighbours(t *testing.T) {
	const size, count, keepEvery = 64 << 10, 256, 32
	a := newArena(t)
	var all [][]byte
	for range count {
		all = append(all, filled(a, size, 1))
	}
	for i, b := range all {
		if i%keepEvery != 0 {
			a.Put(b)
		}
	}
	resident := 0
	for _, b := range all {
		var pages [size / arena.Smallest]byte
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&b[0])), size, uintptr(unsafe.Pointer(&pages))); errno != 0 {
			t.Fatal(errno)
		}
		resident += int(pages[0] & 1)
	}
	if resident != count/keepEvery {
		t.Errorf("%d blocks are in use and %d resident", count/keepEvery, resident)
	}
}

func TestWhatSmallBlocksHaveLeftServesLargeOnes(t *testing.T) {
	a, random := newArena(t), rand.New(rand.NewPCG(1, 2))
	var small [][]byte
	pages := map[*byte]bool{}
	for range 2 * arena.Largest / arena.Smallest {
		small = append(small, a.Get(arena.Smallest))
		pages[unsafe.SliceData(small[len(small)-1])] = true
	}
	for _, i := range random.Perm(len(small)) {
		a.Put(small[i])
	}
	for range 2 {
		if !pages[unsafe.SliceData(a.Get(arena.Largest))] {
			t.Error("a large block took fresh memory")
		}
	}
}
