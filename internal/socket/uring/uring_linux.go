package uring

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Size is how many operations a [Ring] runs at once.
const Size = 32

// From <linux/io_uring.h>.
const (
	opSendmsg = 9
	opSend    = 26
	opRecv    = 27

	// setupSubmitAll goes on after an operation that fails. It came with Linux 5.18, so
	// asking for it also rules out the kernels that would wait despite MSG_DONTWAIT.
	setupSubmitAll = 1 << 7
	enterGetEvents = 1 << 0
	entriesOffset  = 0x10000000
)

type params struct {
	submissions, completions, flags uint32
	_                               [7]uint32
	sq                              struct {
		_, tail, _, _, _, _, array uint32
		_                          [3]uint32
	}
	cq struct {
		head, tail, _, _, _, entries uint32
		_                            [4]uint32
	}
}

type submission struct {
	op           uint8
	_            [3]uint8
	fd           int32
	_, address   uint64
	size, flags  uint32
	tag, _, _, _ uint64
}

type completion struct {
	tag    uint64
	result int32
	_      uint32
}

// Result is what the system call that an operation stands for would have returned.
type Result int32

// Get returns the bytes moved, or an error.
func (r Result) Get() (int, error) {
	if r < 0 {
		return 0, unix.Errno(-r)
	}
	return int(r), nil
}

// Ring collects operations for [Ring.Run]. It is not safe for concurrent use.
type Ring struct {
	fd     int
	mapped [2][]byte

	// Shared with the kernel.
	submissions               *[Size]submission
	completions               *[2 * Size]completion
	submitted, reaped, posted *atomic.Uint32

	queued uint32
	// These keep alive what the kernel knows only by its address.
	vectors  []unix.Iovec
	messages [Size]unix.Msghdr
	results  [Size]Result
}

// New returns a ring, or why this system offers none.
func New() (*Ring, error) {
	// A filter may answer io_uring by killing the process, and there is no asking it.
	if mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); err == nil && mode != 0 {
		return nil, errors.New("system calls are filtered by seccomp")
	}
	p := params{flags: setupSubmitAll}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, Size, uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, fmt.Errorf("io_uring_setup: %w", errno)
	}
	r := &Ring{fd: int(fd)}
	if err := r.share(&p); err != nil {
		r.Close()
		return nil, fmt.Errorf("mapping an io_uring: %w", err)
	}
	return r, nil
}

func (r *Ring) share(p *params) (err error) {
	const access = unix.PROT_READ | unix.PROT_WRITE
	size := max(p.sq.array+4*Size, p.cq.entries+uint32(unsafe.Sizeof(*r.completions)))
	if r.mapped[0], err = unix.Mmap(r.fd, 0, int(size), access, unix.MAP_SHARED); err != nil {
		return err
	}
	if r.mapped[1], err = unix.Mmap(r.fd, entriesOffset, int(unsafe.Sizeof(*r.submissions)), access, unix.MAP_SHARED); err != nil {
		return err
	}
	at := func(offset uint32) unsafe.Pointer { return unsafe.Pointer(&r.mapped[0][offset]) }
	r.submissions = (*[Size]submission)(unsafe.Pointer(&r.mapped[1][0]))
	r.completions = (*[2 * Size]completion)(at(p.cq.entries))
	r.submitted, r.reaped, r.posted = (*atomic.Uint32)(at(p.sq.tail)), (*atomic.Uint32)(at(p.cq.head)), (*atomic.Uint32)(at(p.cq.tail))
	for i := range uint32(Size) {
		(*[Size]uint32)(at(p.sq.array))[i] = i
	}
	return nil
}

// Close frees the ring.
func (r *Ring) Close() {
	for _, memory := range r.mapped {
		_ = unix.Munmap(memory) // fails only for what was never mapped
	}
	_ = unix.Close(r.fd)
}

// Send queues a write of the pieces, of which there must be at least one, to a socket.
func (r *Ring) Send(fd int, pieces [][]byte) {
	first := len(r.vectors)
	for _, piece := range pieces {
		r.hold(piece)
	}
	if len(pieces) == 1 {
		r.queue(opSend, fd, unsafe.Pointer(r.vectors[first].Base), len(pieces[0]))
		return
	}
	message := &r.messages[r.queued]
	message.Iov = &r.vectors[first]
	message.SetIovlen(len(pieces))
	r.queue(opSendmsg, fd, unsafe.Pointer(message), 1)
}

// Receive queues a read from a socket.
func (r *Ring) Receive(fd int, into []byte) {
	r.hold(into)
	r.queue(opRecv, fd, unsafe.Pointer(unsafe.SliceData(into)), len(into))
}

func (r *Ring) hold(b []byte) {
	vector := unix.Iovec{Base: unsafe.SliceData(b)}
	vector.SetLen(len(b))
	r.vectors = append(r.vectors, vector)
}

func (r *Ring) queue(op uint8, fd int, address unsafe.Pointer, size int) {
	r.submissions[(r.submitted.Load()+r.queued)%Size] = submission{
		op: op, fd: int32(fd), address: uint64(uintptr(address)), size: uint32(size),
		flags: unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL, tag: uint64(r.queued),
	}
	r.queued++
}

// Run carries out what is queued, without waiting for any socket. The results are in the
// same order, and valid until the next Run. Should the kernel take no more operations,
// as for want of memory, the rest fail with EAGAIN.
func (r *Ring) Run() []Result {
	if r.queued == 0 {
		return nil
	}
	results := r.results[:r.queued]
	for i := range results {
		results[i] = -Result(unix.EAGAIN)
	}
	r.submitted.Add(r.queued)
	taken := r.enter(r.queued, 0)
	r.submitted.Add(taken - r.queued)

	for end := r.reaped.Load() + taken; ; r.enter(0, 1) {
		next, posted := r.reaped.Load(), r.posted.Load()
		for ; next != posted; next++ {
			c := &r.completions[next%(2*Size)]
			results[c.tag] = Result(c.result)
		}
		if r.reaped.Store(next); next == end {
			break
		}
	}
	clear(r.vectors)
	r.queued, r.vectors = 0, r.vectors[:0]
	return results
}

// enter returns how many operations the kernel took. Since none of them waits, the
// scheduler need not hear of the call.
func (r *Ring) enter(submit, await uint32) uint32 {
	n, _, errno := unix.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(submit), uintptr(await), enterGetEvents, 0, 0)
	if errno != 0 {
		return 0
	}
	return uint32(n)
}
