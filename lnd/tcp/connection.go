package tcp

import (
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/recall"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// loopbackBuffer keeps queued bytes in the cache. A real link needs the kernel's own sizing, to cover its delay.
const loopbackBuffer = 512 << 10

// connection is one socket past its HELLOs, with a reader and a writer goroutine.
// The writer closes the socket, after the reader has ended.
type connection struct {
	peer   *peer
	socket *net.TCPConn
	raw    syscall.RawConn
	kind   wire.ConnType // in our view
	form   wire.Form
	order  wire.Order
	active bool
	number int // see numberLocked
	lane   *lane
	inbox  lnd.Receiver // takes what arrives

	used       atomic.Bool  // a message has crossed it
	parked     atomic.Bool  // the reader waits for the host, or is about to
	queuedBulk atomic.Int64 // bytes of the large messages in queue

	wake       chan struct{}
	resume     chan struct{} // for a reader whose message is parked
	readerDone chan struct{}
	in         input  // the reader's
	out        output // belongs to whoever set writing

	// Guarded by the lane's mutex.
	queue      recall.Queue[*lnd.Message]
	acks       []uint64  // zero-copy cookies to acknowledge
	writing    bool      // a goroutine is in pump, or the writer is about to be
	handedOver bool      // the writer goroutine is to go on with the writing
	failure    error     // set under the peer's mutex too
	readUntil  time.Time // after a failure
	trimTimer  *time.Timer
}

func (d *driver) newConnection(socket *net.TCPConn, hello *wire.Hello, active bool) (*connection, error) {
	c := &connection{
		socket: socket, kind: hello.Type.Inverse(), form: hello.Form(), order: hello.Order, active: active,
		wake: make(chan struct{}, 1), resume: make(chan struct{}, 1), readerDone: make(chan struct{}),
	}
	err := socket.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 5 * time.Second, Count: 5})
	if err == nil {
		c.raw, err = socket.SyscallConn()
	}
	if err == nil {
		err = setOption(c.raw, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(time.Duration(d.timeout.Load()).Milliseconds()))
	}
	if err == nil && d.config.NID.Addr().IsLoopback() {
		err = socket.SetWriteBuffer(loopbackBuffer)
	}
	if err == nil {
		err = c.raw.Control(func(fd uintptr) {
			c.in.call.init(fd, d.config.BusyPoll)
			c.out.call.init(fd)
		})
	}
	return c, err
}

// setTOS comes before a connect or a listen, so that the handshake is in the class too. Accepted sockets inherit it.
func (d *driver) setTOS(raw syscall.RawConn) error {
	if !d.config.TOS.IsSet {
		return nil
	}
	return d.writeTOS(raw)
}

// replaceTOS is for a socket that has inherited the class of another net's listener.
func (d *driver) replaceTOS(socket *net.TCPConn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return d.writeTOS(raw)
}

func (d *driver) writeTOS(raw syscall.RawConn) error {
	if d.config.NID.IsLarge() {
		return setOption(raw, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int(d.config.TOS.Value))
	}
	return setOption(raw, unix.IPPROTO_IP, unix.IP_TOS, int(d.config.TOS.Value))
}

// getOption returns 0 if the socket has closed.
func getOption(raw syscall.RawConn, level, name int) (value int) {
	_ = raw.Control(func(fd uintptr) { value, _ = unix.GetsockoptInt(int(fd), level, name) })
	return value
}

func setOption(raw syscall.RawConn, level, name, value int) (err error) {
	if closed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, name, value) }); closed != nil {
		return closed
	}
	return err
}

func (c *connection) describe() lnd.Connection {
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	return lnd.Connection{Peer: c.peer.id, State: "established", Type: c.kind.String(), Active: c.active, Queued: c.queue.Len()}
}

// closeLocked gives the reader and the writer that much longer to finish. The caller holds the peer's mutex.
func (c *connection) closeLocked(cause error, readTime, writeTime time.Duration) {
	now := time.Now()
	c.lane.mu.Lock()
	c.failure = cause
	c.readUntil = now.Add(readTime)
	if c.trimTimer != nil {
		c.trimTimer.Stop()
	}
	c.lane.conns = container.Without(c.lane.conns, c)
	c.lane.mu.Unlock()
	c.peer.driver.observeSocket(lnd.EventFailure, c.socket, cause)
	c.peer.draining++
	// The socket stays open until both have ended, so these cannot fail.
	_ = c.socket.SetReadDeadline(now.Add(readTime))
	_ = c.socket.SetWriteDeadline(now.Add(writeTime))
	sched.Signal(c.wake)
	sched.Signal(c.resume)
}
