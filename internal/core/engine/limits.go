package engine

import (
	"fmt"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	// maxQueuedPerPeer bounds the messages that wait for one peer NID's credits.
	maxQueuedPerPeer = 1 << 16
	// assuredAnswers is how long any peer's queue may be, and still take an ACK or REPLY.
	assuredAnswers = 256
	// maxExcessAnswers bounds the answers beyond that, of all peers together.
	maxExcessAnswers = 1 << 17
)

// The limits that the engine reports.
var (
	PeerTableLimit = lnd.Limit{Name: "peer_table", Effect: "the peer table has no room: further NIDs are not learnt, and messages that need one are dropped"}
	peerQueueLimit = lnd.Limit{Name: "peer_queue", Effect: "too many messages wait for one peer: further ones fail"}
	answersLimit   = lnd.Limit{Name: "answers", Effect: "a peer does not read its answers: its further requests get none"}
	handlesLimit   = lnd.Limit{Name: "operations", Effect: "there are too many operations and attached buffers: further ones fail"}
	backlogLimit   = lnd.Limit{Name: "lazy_puts", Effect: "too many PUTs wait on lazy portals: further ones are dropped"}
	frozenHopLimit = lnd.Limit{Name: "frozen_hop", Effect: "a next hop takes no messages, and its share of the router's buffers is full: further ones for it are dropped"}
	strangersLimit = lnd.Limit{Name: "unknown_destinations", Effect: "a sender has named too many destinations that never connect: its messages for further ones are dropped"}
)

func (e *Engine) limitReached(limit lnd.Limit, peer nid.NID) {
	e.config.Monitor.LimitReached(limit, peer)
}

// checkQueue refuses a request for a peer that has too much queued.
func (e *Engine) checkQueue(link *netstate.Link) error {
	if link == nil || link.Remote.State.Credits.Waiting() < maxQueuedPerPeer {
		return nil
	}
	e.limitReached(peerQueueLimit, link.Remote.NID)
	return fmt.Errorf("%w: %d messages wait for %v", ErrOverloaded, maxQueuedPerPeer, link.Remote.NID)
}

func (l *lane) waiting() int {
	if l.link == nil {
		return 0
	}
	return l.link.Remote.State.Credits.Waiting()
}

// takesAnswer reports whether the peer may be given another answer. A long queue may grow only while it is shorter
// than what the node has left. So one peer gets at most half, and any number of them stay below the whole.
func (l *lane) takesAnswer() bool {
	e, waiting := l.partition.engine, l.waiting()
	if waiting < assuredAnswers {
		return true
	}
	left := maxExcessAnswers - int(e.excessAnswers.Load())
	if waiting < min(left, maxQueuedPerPeer) {
		return true
	}
	e.limitReached(answersLimit, l.link.Remote.NID)
	return false
}
