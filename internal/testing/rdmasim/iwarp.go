package rdmasim

// With [Profile.OverTCP] the handshake differs from InfiniBand's:
//
//   - Connect waits for TCP, and itself reports a host that is silent or has no listener.
//   - Both sides get ESTABLISHED when the request is accepted. There is no CONNECT_RESPONSE.
//   - Private data is not padded, and a reject's reason is an errno.
//   - Destroying an id whose request has had no answer waits for one.

import (
	"syscall"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/rdma"
)

const (
	tcpConnectTime = 127 * time.Second // Linux's six retries of a SYN
	mpaReplyTime   = 10 * time.Second  // Soft-iWARP's wait for the answer to a request
)

// sleep lets go of the network's mutex until wake is signalled or limit has passed. It reports whether it was woken.
func (n *Network) sleep(limit time.Duration, wake chan struct{}) (woken bool) {
	turn, elapsed := n.newTurn(), make(chan struct{})
	timer := (&simulatedWorld{network: n}).AfterFunc(limit, func() { close(elapsed) })
	defer timer.Stop()
	n.mu.Unlock()
	defer n.mu.Lock()
	defer turn.Wait()
	select {
	case <-wake:
		return true
	case <-elapsed:
		return false
	}
}

// awaitTCP is a connect to a host that does not answer.
func (i *id) awaitTCP() error {
	i.state = routed
	if i.net.sleep(tcpConnectTime, i.wake) {
		return syscall.ECANCELED
	}
	return syscall.ETIMEDOUT
}

// Interrupt ends a connect that waits for TCP.
func (i *id) Interrupt() {
	i.net.mu.Lock()
	defer i.net.mu.Unlock()
	if i.state == routed {
		sched.Signal(i.wake)
	}
}

// awaitAnswer comes before the destroy of an id.
func (i *id) awaitAnswer() {
	if i.net.profile.OverTCP && i.state == requesting {
		i.net.sleep(mpaReplyTime, i.wake)
	}
}

func (i *id) acceptOverTCP(data []byte) error {
	if i.peer.state != requesting {
		return syscall.ECONNRESET
	}
	i.state, i.peer.state = connected, connected
	i.peer.qp.peer = i.qp
	i.raise(rdma.CMEvent{Type: rdma.Established})
	i.peer.raise(rdma.CMEvent{Type: rdma.Established, PrivateData: i.net.padded(data, acceptRoom)})
	sched.Signal(i.peer.wake)
	return nil
}
