package engine

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// Target is the remote end of a PUT or GET.
type Target struct {
	NID       nid.NID
	PID       uint32 // 0 means 12345, which all Lustre nodes use
	Portal    uint32
	MatchBits uint64
	// Offset is where in the target's buffer the operation begins, if that buffer has lnet.MD.RemoteOffset.
	// Any other buffer ignores it, and the sender is not told. Kernels do not check it against the buffer's length.
	Offset uint32
	// Source, if set, is the local NID to send from. NID is then used as it is, too,
	// and not as the name of a Multi-Rail peer, so the message does not change rails.
	Source nid.NID
	// Partition, if it is one of lnet.Node.PartitionsOf the peer, picks the connection there. Otherwise messages take the connections in rotation.
	Partition PartitionID

	// Set by [Event.ReplyTo].
	isAnswer bool
	via      *netstate.Link
}

// Request is a PUT or GET as it was asked for.
type Request struct {
	Target
	Type       wire.Type
	HeaderData uint64
	Buffer     []byte
	Timeout    time.Duration // 0 is the node's

	Answered      bool              // an ACK or a REPLY follows
	Exact         bool              // the reply fills the buffer
	Repeatable    bool              // it may be delivered twice
	CallerRetries bool              // its caller makes the exchange again if its path is lost
	SkipsCredits  bool              // it takes no credits, so that the monitor's probes pass the queues
	AnyRail       bool              // it may go to any of the peer's NIDs, although it is a ping or a push
	FullSize      bool              // see [lnd.Message.FullSize]
	Reliance      netstate.Reliance // what a ping of a gateway states
	onlyVia       bool              // via is the only link to use
}

// ForceGateway makes a request go through one neighbour, whatever the routes say.
func (e *Engine) ForceGateway(r *Request, gateway nid.NID) error {
	path, err := e.Choose(paths.Request{To: gateway, Source: r.Source, Exact: true, AnySource: true})
	if err != nil {
		return err
	}
	if path.Link == nil || path.Link.Remote.NID != gateway || r.NID.Net() == gateway.Net() {
		return fmt.Errorf("%v cannot be the gateway to %v: it must be another node on one of this node's nets, and the target on another net", gateway, r.NID)
	}
	r.ForceLink(path.Link)
	return nil
}

// ForceLink makes a request go through the gateway at a link's other end.
func (r *Request) ForceLink(l *netstate.Link) { r.Source, r.via, r.onlyVia = l.Local.NID, l, true }

// pathRequest keeps a ping to the NID that it names, and lets it come from any of ours.
func (r *Request) pathRequest() paths.Request {
	ping := r.Portal == wire.PingPortal
	exact := (ping && !r.AnyRail) || r.Source.IsValid() || r.PID&wire.UserPID != 0
	return paths.Request{To: r.NID, Source: r.Source, Exact: exact, AnySource: ping, IsPing: ping, Answer: r.isAnswer, Via: r.via, OnlyVia: r.onlyVia}
}

// knownPeer spares an answer the search of the peer table. It returns nil for any other request.
func (r *Request) knownPeer() *netstate.Remote {
	if r.via == nil || r.via.Remote.NID != r.NID || r.via.Remote.Peer() == nil {
		return nil
	}
	return r.via.Remote
}

func (r *Request) wantedPartition() PartitionID {
	if r.isAnswer && len(r.Buffer) >= bulkAnswer {
		return 0
	}
	return r.Partition
}
