package check

import (
	"errors"
	"fmt"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/service/mgs"
	"github.com/lnetd/lnetd/internal/service/sender"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// walk takes a test through the stages. The path is sampled last, so that a timeout meanwhile fails nothing.
func (r *run) walk(t *test) {
	s, err := r.reach(t)
	close(t.pinged)
	switch {
	case err != nil:
	case t.seen.FullSizeLost:
		r.locked(func() { t.hop = t.firstHop })
		err = t.largeLost(fmt.Errorf("small packets pass, but one of %d bytes does not", t.seen.FullSize))
	case !r.local.Bulk:
		r.tryServices(t)
	case !t.answered || (s.Borrowed && !s.From.Addr().IsLoopback()):
		r.enter(t, StageBulk)
		err = errBorrowed
	default:
		r.enter(t, StageBulk)
		err = r.bulk(s, t)
	}
	if err == nil && t.answered {
		err = r.compareEntry(t)
	}
	if err == nil && t.answered {
		err = r.lookForNAT(t)
	}
	r.end(t, err)
	if err == nil && t.answered {
		r.warnOfHealth(t)
		r.sample(t, s)
	}
}

// tryServices greets whichever service a peer runs, where nothing else would test large packets and the route back.
func (r *run) tryServices(t *test) {
	if len(r.mounts) > 0 || r.local.OnePing || !t.needsLargeRequest() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, service := range []mgs.Service{mgs.MGS, mgs.MDS, mgs.OSS} {
		r.greetLocked(t, service, false)
	}
}

// compareEntry fails if this host would send the peer's traffic to a NID that the peer does not have. The kernel's ping leaves out large NIDs.
func (r *run) compareEntry(t *test) error {
	stale := slices.DeleteFunc(r.local.entryOf(t.from, t.peer.nid), func(id nid.NID) bool {
		_, noWay := r.local.ways(id)
		return noWay != nil || id == t.peer.nid || id.IsLarge() || slices.Contains(t.nids, id)
	})
	if len(stale) == 0 {
		return nil
	}
	return &lnd.ConnError{
		Stage: lnd.StageLocal, Fault: FaultStalePeer, Err: fmt.Errorf("this host's entry for the peer has %v, which the peer does not", stale),
		Advice: "delete that from the entry with 'lnetctl peer del', and from the file that it came from",
	}
}

// reach goes as far as a ping. Without an error, it has stopped short of one only if that would harm another node.
func (r *run) reach(t *test) (s sender.Sender, err error) {
	from, to := t.way.From, t.peer.nid
	if from.Down != "" {
		return s, &lnd.ConnError{Stage: lnd.StageLocal, Fault: lnd.FaultNoInterface, Err: fmt.Errorf("%v is down: %s", from.NID, from.Down), Advice: "check this host's cable and switch port; see 'ip link' and 'rdma link'"}
	}
	if tos, origin := r.local.tosOf(from.NID); tos.IsSet {
		r.note(t, "tested in the traffic class %d (%s)", tos.Value, origin)
	}
	if t.isRouted() {
		return r.reachRouted(t)
	}
	r.enter(t, StageConnect)
	seen, err := r.handshake(from.NID, to)
	r.noteHandshake(t, seen)
	if err != nil {
		return s, err
	}
	s, err = r.local.senderFor(t.way, to, r.local.Bulk)
	if errors.Is(err, lnet.ErrAddressInUse) {
		r.enter(t, StageHandshake)
		r.note(t, "no ping was sent: another node on this host has %v, and would lose its connections; use --source with another address", from.NID)
		return s, nil
	}
	if err != nil {
		return s, &lnd.ConnError{Stage: lnd.StageLocal, Err: err}
	}
	if s.Node == nil {
		r.note(t, "the kernel sent the ping, since only it can use %v", from.NID)
	}
	r.enter(t, StagePing)
	reply, err := s.Ping(r.ctx, to)
	if err == nil {
		r.answered(t, reply)
	} else if s.Node == nil {
		err = &lnd.ConnError{Err: err, Advice: "see 'dmesg' for the kernel's reason"}
	}
	return s, err
}

func (r *run) noteHandshake(t *test, seen lnd.Handshake) {
	r.locked(func() { t.seen = seen })
	if own := r.local.depthOf(t.way.From); seen.Depth != 0 && seen.Depth != own {
		r.note(t, "the queue depth (peer_credits) is %d here and %d there; connections use %d", own, seen.Depth, min(own, seen.Depth))
	}
}

// answered takes in a peer's reply, and tests its further NIDs. What those advertise in turn is left alone.
func (r *run) answered(t *test, reply lnet.PingReply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.answered = true
	p := t.peer
	for _, ni := range reply.NIs {
		t.nids = append(t.nids, ni.NID)
	}
	p.nids = t.nids
	if !p.isNamed {
		return
	}
	for _, ni := range reply.NIs {
		isNew := r.peers[ni.NID] == nil
		further := r.peerLocked(ni.NID, p.nid)
		further.reportedDown = further.reportedDown || !ni.Up
		if isNew {
			further.advertisedBy, p.advertised = p.nid, append(p.advertised, further)
		}
	}
}
