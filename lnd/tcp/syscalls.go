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

// vectorCall is a system call on two buffers.
type vectorCall struct {
	vectors [2]unix.Iovec
	n       uintptr
	errno   syscall.Errno
	attempt func(fd uintptr) bool // bound once
}

func (v *vectorCall) set(first, second []byte) {
	for i, b := range [2][]byte{first, second} {
		v.vectors[i].Base = unsafe.SliceData(b)
		v.vectors[i].SetLen(len(b))
	}
}

// only returns the buffer that is not empty, if the other is. A call on one buffer costs the kernel less.
func (v *vectorCall) only() *unix.Iovec {
	switch {
	case v.vectors[0].Len == 0:
		return &v.vectors[1]
	case v.vectors[1].Len == 0:
		return &v.vectors[0]
	}
	return nil
}

func (v *vectorCall) result(waitErr error) (int, error) {
	v.vectors = [2]unix.Iovec{}
	switch {
	case waitErr != nil:
		return 0, waitErr
	case v.errno != 0:
		return 0, v.errno
	}
	return int(v.n), nil
}

type readCall struct {
	vectorCall
	fd     uintptr
	poller spin.Poller
	muted  bool
	// isBulk stops polling while large messages come. Their copying needs the core more: 1 MiB writes on loopback gain 8%.
	isBulk bool
}

func (r *readCall) init(busyPoll bool) {
	r.attempt = r.try
	r.poller.Cores = spin.CoresIf(busyPoll)
}

// run waits for bytes.
func (r *readCall) run(raw syscall.RawConn, first, second []byte) (int, error) {
	r.set(first, second)
	return r.result(raw.Read(r.attempt))
}

// try returns false to sleep until the socket is readable.
func (r *readCall) try(fd uintptr) bool {
	r.fd = fd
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
		if b := r.only(); b != nil {
			r.n, _, r.errno = unix.RawSyscall6(unix.SYS_RECVFROM, r.fd, uintptr(unsafe.Pointer(b.Base)), uintptr(b.Len), 0, 0, 0)
		} else {
			r.n, _, r.errno = unix.RawSyscall(unix.SYS_READV, r.fd, uintptr(unsafe.Pointer(&r.vectors)), 2)
		}
	}
	return r.errno != unix.EAGAIN
}

type writeCall struct {
	vectorCall
	header unix.Msghdr
	wait   bool
}

func (w *writeCall) init() {
	w.attempt = w.try
	w.header.Iov = &w.vectors[0]
	w.header.SetIovlen(len(w.vectors))
}

// run returns EAGAIN only without wait.
func (w *writeCall) run(raw syscall.RawConn, first, second []byte, wait bool) (int, error) {
	w.set(first, second)
	w.wait = wait
	return w.result(raw.Write(w.attempt))
}

func (w *writeCall) try(fd uintptr) bool {
	for w.errno = unix.EINTR; w.errno == unix.EINTR; {
		if b := w.only(); b != nil {
			w.n, _, w.errno = unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(b.Base)), uintptr(b.Len), unix.MSG_NOSIGNAL, 0, 0)
		} else {
			w.n, _, w.errno = unix.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&w.header)), unix.MSG_NOSIGNAL)
		}
	}
	return w.errno != unix.EAGAIN || !w.wait
}
