package rdma

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// connectMessage is all that the kernel reads for a connect.
type connectMessage struct {
	commandHeader
	connectCommand
}

// pendingConnect lets another goroutine end a connect that waits in the kernel, as Soft-iWARP's does for TCP.
//
// A signal interrupts the wait, but the kernel then repeats the call, because Go's handlers ask it to.
// It reads the message again for that, so a message that by then names no id makes the call fail.
type pendingConnect struct {
	mu          sync.Mutex
	interrupted bool
	message     *connectMessage // while the call lasts
	thread      int
}

func (p *pendingConnect) call(fd uintptr, in *connectCommand) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	message := &connectMessage{commandHeader{cmd: cmdConnect, in: uint16(unsafe.Sizeof(*in))}, *in}
	if !p.begin(message) {
		return unix.ECANCELED
	}
	defer p.end()
	for {
		// Not unix.Write, which would tell the race detector that it reads what interrupt changes.
		_, _, errno := unix.Syscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(message)), unsafe.Sizeof(*message))
		if errno == 0 {
			return nil
		}
		if errno != unix.EINTR {
			return errno
		}
	}
}

func (p *pendingConnect) begin(message *connectMessage) (mayCall bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.interrupted {
		p.message, p.thread = message, unix.Gettid()
	}
	return !p.interrupted
}

func (p *pendingConnect) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.message = nil
}

func (p *pendingConnect) interrupt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.interrupted = true
	if p.message != nil {
		atomic.StoreUint32(&p.message.id, math.MaxUint32)
		_ = unix.Tgkill(unix.Getpid(), p.thread, unix.SIGURG) // the runtime takes this signal at any time, and the thread is alive
	}
}
