// Package why explains what has gone wrong with the kernel's LNet and Lustre. It works in four steps:
//
//  1. A line of a log (messages.go), or a change between two samples (changes.go), gives a clue.
//  2. A host's clues about one subject make a story (story.go).
//  3. Stories that explain each other, or that share a victim or a culprit, become one (rules.go).
//  4. The deepest sign in a story names its cause (causes.go).
//
// Only files.go, present.go and record.go do I/O.
package why

import (
	"time"

	"github.com/lnetd/lnetd/nid"
)

// sign is what a clue shows.
type sign uint8

const (
	unknown sign = iota // a line of Lustre's that is not in the table
	routine             // and one that shows no fault of the network
	skipped             // the kernel has left out lines
	ownNID

	// Signs of the host itself.
	noDriver
	badSymbols
	portInUse
	noInterface
	startFailed
	crashed
	lockedUp
	stuckService
	restarted

	// Signs of a link, a rail and a route.
	linkDown
	linkUp
	packetLoss
	largeStalled
	routeDown
	routeUp

	// Signs of a peer.
	noRoute
	asymmetric
	wrongNID
	mismatch
	insecurePort
	rejected
	noListener
	noTarget
	badChecksum
	adminEviction
	lockEviction
	silenceEviction
	serverRestarted
	failedOver
	evicted
	forgotten // the server does not know the client
	lateReply // a server has missed its own estimate
	bulkFailed
	slowBulk
	slowReply
	unsent
	lost
	reconnecting
	mountFailed
	undelivered
	restored
	connectionFailed // which is added only when the stories are complete
)

// topic sorts signs into stories.
type topic uint8

const (
	ofModules topic = iota
	ofHost
	ofLink
	ofLoss
	ofPeer
)

func (s sign) topic() topic {
	switch {
	case s <= startFailed:
		return ofModules
	case s <= restarted:
		return ofHost
	case s <= linkUp:
		return ofLink
	case s == packetLoss:
		return ofLoss
	}
	return ofPeer
}

func (s sign) isRecovery() bool { return s == linkUp || s == routeUp || s == restored }

func (s sign) isEviction() bool {
	return s == adminEviction || s == lockEviction || s == silenceEviction || s == evicted
}

// clue is one fact from one host.
type clue struct {
	sign sign
	at   time.Time
	// continues marks a fault that was found, and not seen to begin.
	continues bool
	// peer is the gateway for a route, whose far net is net. local is an interface's NID.
	peer, local nid.NID
	net         nid.Net
	device      string
	target      string
	xid         uint64 // of a read or a write that has failed
	text        string
}

// clock says what the times of some clues mean.
type clock uint8

const (
	wallClock clock = iota
	sinceBoot       // which counts from the Unix epoch
	noClock         // a nanosecond for each line keeps their order
)
