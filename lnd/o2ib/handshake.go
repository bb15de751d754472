package o2ib

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// leastDepth is the smallest depth that we agree to. Below it, a kernel's
// high-water mark can round to 0, and it then sends NOOPs without end.
const leastDepth = 4

// newIncarnation names one life of an interface, as a peer sees it. Peers test only equality, so it is
// random: a clock can repeat, in a restored guest or in two quick restarts.
func newIncarnation(w sched.World) uint64 { return w.Uint64()>>1 | 1 }

func ownLimits(depth int) wire.IBLimits {
	return wire.IBLimits{Depth: uint16(depth), Fragments: wire.IBMaxFragments, MessageSize: wire.IBMessageSize}
}

// judge decides on a connection request. It returns no error to accept.
//
// It never answers RACE: releases rank NIDs differently, and a second connection
// is harmless. Nor STALE for a restarted requester, whose old connections simply close.
func judge(request *wire.IBMessage, self wire.IBEnd, own wire.IBLimits) (wire.RejectReason, error) {
	asked := request.Limits
	switch {
	case request.Dst.NID != self.NID:
		return wire.RejectFatal, fmt.Errorf("it asks for %v", request.Dst.NID)
	case request.Dst.Incarnation != 0 && request.Dst.Incarnation != self.Incarnation:
		return wire.RejectStale, errors.New("it knows an earlier life of this node")
	case request.Type != wire.ConnReq:
		return wire.RejectFatal, fmt.Errorf("message type %#x", request.Type)
	case request.Src.NID.Net() != self.NID.Net():
		return wire.RejectFatal, fmt.Errorf("%v is on another net", request.Src.NID)
	case request.Version != wire.IBVersion:
		return wire.RejectIncompatible, fmt.Errorf("protocol version %#x", request.Version)
	case asked.Depth > own.Depth:
		return wire.RejectDepth, fmt.Errorf("queue depth %d, above %d", asked.Depth, own.Depth)
	case asked.Fragments > own.Fragments:
		return wire.RejectFragments, fmt.Errorf("%d fragments", asked.Fragments)
	case asked.Depth < leastDepth || asked.Fragments == 0 || asked.MessageSize > own.MessageSize:
		return wire.RejectFatal, fmt.Errorf("unusable limits %+v", asked)
	}
	return 0, nil
}

// checkAck validates the answer to a request for the given limits.
func checkAck(ack *wire.IBMessage, privateData []byte, self, remote wire.IBEnd, asked wire.IBLimits) error {
	if err := ack.Parse(privateData); err != nil {
		return err
	}
	switch got := ack.Limits; {
	case ack.Type != wire.ConnAck || ack.Version != wire.IBVersion:
		return fmt.Errorf("the answer has type %#x and version %#x", ack.Type, ack.Version)
	case ack.Dst != self || ack.Src.NID != remote.NID:
		return fmt.Errorf("the answer is from %v and meant for another node", ack.Src.NID)
	case got.Depth > asked.Depth || got.Depth == 0 || got.Fragments > asked.Fragments || got.MessageSize > asked.MessageSize:
		return fmt.Errorf("the answer's limits %+v do not fit the request's %+v", got, asked)
	}
	return nil
}

// rejectOf finds LNet's reason in a failure. Its magic decides, since iWARP has no CM reason.
func rejectOf(err error) (wire.Reject, bool) {
	if rejected, ok := errors.AsType[*rdma.RejectError](err); ok {
		return wire.ParseReject(rejected.PrivateData)
	}
	return wire.Reject{}, false
}

// retryAfter says whether a failed request is worth repeating, and with which limits.
func retryAfter(err error, asked wire.IBLimits) (wire.IBLimits, bool) {
	if _, ok := errors.AsType[crowdedOut](err); ok {
		return asked, true
	}
	reject, ok := rejectOf(err)
	if !ok {
		rejected, ok := errors.AsType[*rdma.RejectError](err)
		return asked, ok && rejected.Reason == rdma.RejectStale
	}
	next := asked
	switch reject.Reason { //nolint:exhaustive // every other reason is final
	case wire.RejectRace, wire.RejectStale, wire.RejectEarly:
		return asked, true
	case wire.RejectNoResources:
		return asked, reject.Incarnation == busyIncarnation
	case wire.RejectDepth:
		next.Depth = reject.Limits.Depth
		return next, next.Depth >= leastDepth && next.Depth < asked.Depth
	case wire.RejectFragments:
		next.Fragments = reject.Limits.Fragments
		return next, next.Fragments > 0 && next.Fragments < asked.Fragments
	default:
		return asked, false
	}
}

// busyIncarnation, which newIncarnation never gives, marks a NO_RESOURCES that only means
// a passing lack of handshakes or memory. Kernels do not read the incarnation of that reject.
const busyIncarnation = 2

func (d *driver) reject(reason wire.RejectReason, incarnation uint64) []byte {
	return wire.Reject{Version: wire.IBVersion, Reason: reason, Incarnation: incarnation, Limits: ownLimits(d.config.Depth)}.Bytes()
}

func (d *driver) selfFor(n nid.NID) wire.IBEnd {
	p := d.peers.Get(n)
	if p == nil {
		return d.self()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.selfLocked()
}

// accept decides on a request. malformed says why it could not be read.
func (d *driver) accept(link *conn.Conn, request *wire.IBMessage, malformed error) (conn.Handler, []byte) {
	reason, err := wire.RejectFatal, malformed
	self := d.selfFor(request.Src.NID)
	if err == nil {
		reason, err = judge(request, self, ownLimits(d.config.Depth))
	}
	if request.Src.NID.IsValid() && !d.host.Allow(request.Src.NID, link.Remote().Addr()) {
		reason, err = wire.RejectFatal, fmt.Errorf("%v is not allowed from there", request.Src.NID)
	}
	if err != nil {
		d.config.Logger.Info("rejected a connection", zap.Stringer("from", link.Remote()), zap.Stringer("reason", reason), zap.Error(err))
		return nil, d.reject(reason, self.Incarnation)
	}
	p := d.lockPeer(request.Src.NID)
	defer p.mu.Unlock()
	if d.closed.Load() { // Close has not found this peer, or has been here already
		p.forgetIfIdleLocked()
		return nil, d.reject(wire.RejectFatal, self.Incarnation)
	}
	if exceeded, ok := p.admitLocked(link.Remote().Addr(), request.Src.Incarnation); !ok {
		d.host.LimitReached(exceeded, p.nid)
		p.forgetIfIdleLocked()
		if exceeded == limitHandshakes {
			return nil, d.reject(wire.RejectNoResources, busyIncarnation)
		}
		return nil, d.reject(wire.RejectNoResources, self.Incarnation)
	}
	d.undestroyed.Add(1)
	c := &connection{driver: d, link: link, peer: p, self: p.selfLocked(), remote: request.Src, limits: request.Limits}
	c.limits.MessageSize = wire.IBMessageSize
	p.attempts = append(p.attempts, c)
	return c, nil
}

func (d *driver) refusal(cause error) []byte {
	if _, ok := errors.AsType[crowdedOut](cause); ok {
		return d.reject(wire.RejectNoResources, busyIncarnation)
	}
	d.config.Logger.Warn("cannot accept a connection", zap.Error(cause))
	return d.reject(wire.RejectNoResources, d.self().Incarnation)
}
