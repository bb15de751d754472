package o2ib

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

var errRestarted = errors.New("the peer restarted")

const noDeviceAdvice = "check 'rdma link'; for Soft-RoCE run 'rdma link add rxe0 type rxe netdev INTERFACE', or use a tcp network"

// handshakeError is an accept whose private data we refuse.
type handshakeError struct{ error }

func (d *driver) explainListen(err error) error {
	switch {
	case errors.Is(err, syscall.ENODEV):
		return fmt.Errorf("%w: no RDMA device has the address %v; %s", rdma.ErrUnavailable, d.config.NID.Addr(), noDeviceAdvice)
	case errors.Is(err, syscall.EADDRINUSE), errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w: RDMA port %v is in use; stop that node, or give this one another address", lnd.ErrAddressInUse, d.config.address(d.config.NID))
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w; a port below 1024 needs root or 'setcap cap_net_bind_service=ep' on the program", err)
	}
	return err
}

// explain names the stage of a failure and what to try.
func explain(peer nid.NID, port uint16, f *conn.Failure) *lnd.ConnError {
	e := &lnd.ConnError{Peer: peer, Err: f.Err}
	event, isEvent := errors.AsType[rdma.CMEvent](f.Err)
	rejected, isReject := errors.AsType[*rdma.RejectError](f.Err)
	_, badAnswer := errors.AsType[handshakeError](f.Err)
	_, unpinned := errors.AsType[*rdma.LockedMemoryError](f.Err)
	switch {
	case errors.Is(f.Err, lnd.ErrClosed):
		e.Stage, e.Err = lnd.StageLocal, lnd.ErrClosed
	case unpinned && f.State < conn.Established:
		e.Stage, e.Fault = lnd.StageLocal, lnd.FaultLockedMemory
	case badAnswer:
		e.Stage, e.Fault, e.Advice = lnd.StageHandshake, lnd.FaultNotLNet, fmt.Sprintf("check that it is LNet that listens on RDMA port %d", port)
	case f.State >= conn.Established:
		e.Stage = lnd.StageEstablished
		if isEvent && event.Type == rdma.Disconnected {
			e.Err = fmt.Errorf("the peer disconnected (%w)", event)
		}
	case isReject:
		explainReject(e, rejected, port)
	case errors.Is(f.Err, syscall.ENODEV), errors.Is(f.Err, conn.ErrDeviceRemoved):
		e.Stage, e.Fault, e.Advice = lnd.StageLocal, lnd.FaultNoInterface, noDeviceAdvice
	case !isEvent && errors.Is(f.Err, syscall.EADDRNOTAVAIL):
		e.Stage, e.Fault, e.Advice = lnd.StageLocal, lnd.FaultNoInterface, "check that this host has the source address: 'ip address'"
	case !isEvent && !errors.Is(f.Err, conn.ErrTimeout):
		e.Stage = lnd.StageLocal
	case f.State == conn.ResolvingAddr:
		e.Stage, e.Fault, e.Advice = lnd.StageAddress, lnd.FaultUnreachable, fmt.Sprintf("check that the host is up and on this network: 'ping %v'", peer.Addr())
	case f.State == conn.ResolvingRoute:
		e.Stage, e.Fault, e.Advice = lnd.StageRoute, lnd.FaultNoRoute, "check the subnet manager and that both ports are in one partition"
	default:
		e.Stage, e.Fault, e.Advice = lnd.StageConnect, lnd.FaultNoAnswer, "check that the peer is up and has an RDMA device on that address, and that the fabric passes RDMA (RoCE: UDP 4791)"
	}
	return e
}

func explainReject(e *lnd.ConnError, rejected *rdma.RejectError, port uint16) {
	reject, fromLNet := wire.ParseReject(rejected.PrivateData)
	switch {
	case fromLNet:
		e.Stage, e.Err, e.Advice = lnd.StageHandshake, fmt.Errorf("%v, %w", reject.Reason, rejected), rejectAdvice(e.Peer, reject)
		e.Fault = lnd.FaultRejected
		if reject.Reason == wire.RejectFatal {
			e.Fault = lnd.FaultWrongNID
		}
	// Linux also says "application" itself, with no data, if the port has a listener only on other addresses.
	case rejected.NoListener(), rejected.ByApplication() && len(bytes.TrimRight(rejected.PrivateData, "\x00")) == 0:
		e.Stage, e.Fault, e.Advice = lnd.StageConnect, lnd.FaultNoListener, fmt.Sprintf("start LNet on the peer with %v on that address, and check that its service is %d", e.Peer.Net(), port)
		if !rejected.NoListener() {
			e.Err = fmt.Errorf("%w, without data, as when the port is open only on other addresses", rejected)
		}
	case rejected.ByApplication():
		e.Stage, e.Fault, e.Advice = lnd.StageHandshake, lnd.FaultNotLNet, fmt.Sprintf("check that it is LNet that listens on RDMA port %d", port)
	default:
		e.Stage, e.Fault, e.Advice = lnd.StageConnect, lnd.FaultRejected, "compare the two ports' settings, such as MTU, RoCE version and partition"
	}
}

func rejectAdvice(peer nid.NID, reject wire.Reject) string {
	switch reject.Reason { //nolint:exhaustive // the peer may send any number
	case wire.RejectFatal:
		return fmt.Sprintf("check that the peer's net is %v ('lnetctl net show' there), that it allows this node, and that it does not require a privileged port", peer.Net())
	case wire.RejectDepth:
		return fmt.Sprintf("the peer's peer_credits is %d: raise it to 8 or more", reject.Limits.Depth)
	case wire.RejectNoResources:
		return "the peer is short of memory or queue pairs, or at a limit on connections: read its log"
	case wire.RejectIncompatible:
		return fmt.Sprintf("the peer wants protocol version %#x, and lnetd speaks %#x", reject.Version, wire.IBVersion)
	case wire.RejectRace, wire.RejectStale:
		return "try again; if it lasts, check that no other node uses this NID"
	case wire.RejectEarly:
		return "try again when the peer has started"
	default:
		return "read the peer's log"
	}
}
