package tcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const needPrivilege = "run as root, or 'setcap cap_net_bind_service=ep' on the program"

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// explain names the stage of a failure and what to try.
func (d *driver) explain(to nid.NID, stage lnd.Stage, err error) *lnd.ConnError {
	e := &lnd.ConnError{Peer: to, Stage: stage, Err: err}
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case isErrno:
		e.Err = errno
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), errors.Is(err, os.ErrDeadlineExceeded):
		e.Err = errNoAnswer
	}
	switch {
	case d.ctx.Err() != nil:
		e.Stage, e.Err = lnd.StageLocal, lnd.ErrClosed
	case stage == lnd.StageLocal && to.IsLarge() && d.config.NID.IsLarge():
		e.Fault, e.Advice = lnd.FaultUnprivileged, needPrivilege
	case stage == lnd.StageLocal:
		e.Fault, e.Advice = lnd.FaultNoInterface, "add an interface with an address of the peer's family"
	case stage == lnd.StageConnect && !isHangUp(err):
		d.explainConnect(e, errno)
	default:
		d.explainHandshake(e)
	}
	return e
}

func (d *driver) explainConnect(e *lnd.ConnError, errno syscall.Errno) {
	local, remote := d.config.NID.Addr(), e.Peer.Addr()
	switch errno { //nolint:exhaustive // any other errno counts as no answer
	case syscall.ECONNREFUSED:
		e.Fault, e.Advice = lnd.FaultNoListener, fmt.Sprintf("start LNet on the peer with %v on that address, and check that its accept port is %d", e.Peer.Net(), d.config.Port)
	case syscall.ENETUNREACH, syscall.EINVAL:
		e.Stage, e.Fault, e.Advice = lnd.StageRoute, lnd.FaultNoRoute, fmt.Sprintf("see 'ip route get %v from %v'", remote, local)
	case syscall.EHOSTUNREACH:
		e.Stage, e.Fault, e.Advice = lnd.StageAddress, lnd.FaultUnreachable, fmt.Sprintf("check that the host is up and on this network: 'ping %v'", remote)
	case syscall.EADDRINUSE, syscall.EADDRNOTAVAIL:
		e.Stage, e.Fault, e.Advice = lnd.StageLocal, lnd.FaultNoInterface, fmt.Sprintf("check that this host has the address %v, and a free port below 1024", local)
	case syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS:
		e.Stage, e.Advice = lnd.StageLocal, "raise 'ulimit -n' and net.ipv4.neigh.default.gc_thresh3, or contact fewer peers at once"
	case syscall.EACCES, syscall.EPERM:
		e.Fault, e.Advice = lnd.FaultFiltered, fmt.Sprintf("check the firewalls on the way for TCP port %d, this host's too", d.config.Port)
	default:
		e.Fault, e.Advice = lnd.FaultNoAnswer, fmt.Sprintf("check that the host is up, and that no firewall drops TCP port %d", d.config.Port)
	}
}

func (d *driver) explainHandshake(e *lnd.ConnError) {
	e.Stage, e.Advice = lnd.StageHandshake, fmt.Sprintf("check that it is LNet that listens on TCP port %d, and that the peer is not hung", d.config.Port)
	switch {
	case isHangUp(e.Err) && !d.privileged:
		e.Fault, e.Err, e.Advice = lnd.FaultUnprivileged, errors.New("the peer hung up on a source port above 1023"), needPrivilege+", or let the peer accept all ports"
	case isHangUp(e.Err):
		e.Fault, e.Err = lnd.FaultWrongNID, errors.New("the peer hung up without an answer")
		e.Advice = fmt.Sprintf("check that its net is %v ('lnetctl net show' there), that it allows this node, and that no NAT changes the source port", e.Peer.Net())
	case errors.Is(e.Err, errTryAgain):
		e.Fault, e.Advice = lnd.FaultRejected, "check that no other node uses this NID, and that the peer has not reached a limit on connections"
	case errors.Is(e.Err, errNoAnswer):
		e.Fault = lnd.FaultSilent
	case errors.Is(e.Err, wire.ErrVersion), errors.Is(e.Err, errOtherName):
		e.Fault = lnd.FaultRejected
	case errors.Is(e.Err, wire.ErrMagic), errors.Is(e.Err, lnd.ErrProtocol):
		e.Fault = lnd.FaultNotLNet
	}
}
