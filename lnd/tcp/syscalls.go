package tcp

// A connection's reads and writes allocate nothing. They never block in the kernel, so they need not go through the scheduler.
// With unix.Syscall in the place of RawSyscall, the lab's tcp ping row of 'make compare' loses 37%, in emulated guests.

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/driver/spin"
)

// mutedLowWater is more than a stream of small messages leaves unread, and too little to make the kernel grow the socket's buffer.
const mutedLowWater = 16 << 10

func vectorOf(b []byte) (v unix.Iovec) {
	v.Base = unsafe.SliceData(b)
	v.SetLen(len(b))
	return v
}

// call is what reads and writes have in common. The socket stays open until the reader has ended and nobody writes,
// so a call that does not wait uses its descriptor directly.
type call struct {
	fd      uintptr
	n       uintptr
	errno   syscall.Errno
	attempt func(fd uintptr) bool // bound once
}

type readCall struct {
	call
	vectors [2]unix.Iovec
	poller  spin.Poller
	muted   bool
	// isBulk stops polling while large messages come. Their copying needs the core more: 1 MiB writes on loopback gain 8%.
	isBulk bool
}

func (r *readCall) init(fd uintptr, busyPoll bool) {
	r.fd, r.attempt = fd, r.try
	r.poller.Cores = spin.CoresIf(busyPoll)
}

// aim says where the next bytes go. The sink may be empty.
func (r *readCall) aim(sink, buffer []byte) {
	r.vectors = [...]unix.Iovec{vectorOf(sink), vectorOf(buffer)}
}

// result follows a read, with the error of its wait if it had one.
func (r *readCall) result(waitErr error) (int, error) {
	r.vectors[0].Base = nil
	switch {
	case waitErr != nil:
		return 0, waitErr
	case r.errno != 0:
		return 0, r.errno
	}
	return int(r.n), nil
}

// try returns false to sleep until the socket is readable.
func (r *readCall) try(uintptr) bool {
	if r.once() {
		return true
	}
	if !r.isBulk && r.poller.Begin() {
		r.setMuted(true)
		if r.poller.Until(r.once) {
			return true
		}
	}
	r.poller.Rest()
	if !r.muted {
		return false
	}
	r.setMuted(false)
	return r.once() // bytes that arrived while it was muted have raised no event
}

// setMuted stops arrivals from waking the runtime's poller, whose thread would compete with the one that polls the socket.
func (r *readCall) setMuted(muted bool) {
	if muted == r.muted {
		return
	}
	lowWater := 1
	if muted {
		lowWater = mutedLowWater
	}
	r.muted = muted
	_ = unix.SetsockoptInt(int(r.fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, lowWater) // it cannot fail on an open socket
}

func (r *readCall) once() (done bool) {
	for r.errno = unix.EINTR; r.errno == unix.EINTR; {
		if b := &r.vectors[1]; r.vectors[0].Len == 0 { // a call on one buffer costs the kernel less
			r.n, _, r.errno = unix.RawSyscall6(unix.SYS_RECVFROM, r.fd, uintptr(unsafe.Pointer(b.Base)), uintptr(b.Len), 0, 0, 0)
		} else {
			r.n, _, r.errno = unix.RawSyscall(unix.SYS_READV, r.fd, uintptr(unsafe.Pointer(&r.vectors)), 2)
		}
	}
	return r.errno != unix.EAGAIN
}

type writeCall struct {
	call
	vectors []unix.Iovec
	next    int // the first of them that has bytes left
	header  unix.Msghdr
}

func (w *writeCall) init(fd uintptr) { w.fd, w.attempt = fd, w.try }

func (w *writeCall) add(b []byte) {
	if len(b) > 0 {
		w.vectors = append(w.vectors, vectorOf(b))
	}
}

func (w *writeCall) hasBytes() bool { return len(w.vectors) > 0 }

// writeNow returns EAGAIN if the socket has no room for all.
func (w *writeCall) writeNow() error {
	if w.try(w.fd); w.errno != 0 {
		return w.errno
	}
	return nil
}

// writeAll waits for room, until the socket's deadline.
func (w *writeCall) writeAll(raw syscall.RawConn) error {
	if err := raw.Write(w.attempt); err != nil || w.errno == 0 {
		return err
	}
	return w.errno
}

// try returns false to sleep until the socket has room.
func (w *writeCall) try(fd uintptr) bool {
	for w.hasBytes() {
		if rest := w.vectors[w.next:]; len(rest) == 1 {
			w.n, _, w.errno = unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(rest[0].Base)), uintptr(rest[0].Len), unix.MSG_NOSIGNAL, 0, 0)
		} else {
			w.header.Iov = &rest[0]
			w.header.SetIovlen(len(rest))
			w.n, _, w.errno = unix.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&w.header)), unix.MSG_NOSIGNAL)
		}
		if w.errno == 0 {
			w.advance(int(w.n))
		} else if w.errno != unix.EINTR {
			break
		}
	}
	return w.errno != unix.EAGAIN
}

func (w *writeCall) advance(written int) {
	for ; w.next < len(w.vectors); w.next++ {
		v := &w.vectors[w.next]
		if written < int(v.Len) {
			*v = vectorOf(unsafe.Slice(v.Base, v.Len)[written:])
			return
		}
		written -= int(v.Len)
		v.Base = nil
	}
	w.vectors, w.next = w.vectors[:0], 0
}
