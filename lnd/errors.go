package lnd

import (
	"errors"
	"fmt"

	"github.com/lnetd/lnetd/nid"
)

var (
	// ErrClosed is the cause of everything that ends because the node or driver was closed.
	ErrClosed = errors.New("the node is closed")
	// ErrAddressInUse says that another node listens on an interface's address and port.
	ErrAddressInUse = errors.New("another LNet node has this address")
	// ErrProtocol is wrapped by the cause of a connection that ended because the peer broke the rules.
	ErrProtocol = errors.New("the peer broke the protocol")
	// ErrNoMatch says that the target has no buffer for a GET. LNet reports that
	// only for GETs that a driver fetches directly; others time out.
	ErrNoMatch = errors.New("the target has no buffer that matches")
)

// Stage is a step on the way to a working connection.
type Stage string

// The stages, in order.
const (
	StageLocal       Stage = "local"       // this host's interface, device, ports and memory
	StageAddress     Stage = "address"     // finding the peer's link address
	StageRoute       Stage = "route"       // finding a path to it
	StageConnect     Stage = "connect"     // reaching its listener
	StageHandshake   Stage = "handshake"   // agreeing on terms with its LNet
	StageEstablished Stage = "established" // the connection worked, then failed
)

// ConnError says why a connection could not be made or was lost. On o2ib it
// may wrap an *rdma.RejectError.
type ConnError struct {
	Peer   nid.NID
	Stage  Stage
	Err    error
	Advice string // what to try
}

func (e *ConnError) Error() string {
	text := fmt.Sprintf("cannot connect to %v (%s): %v", e.Peer, e.Stage, e.Err)
	if e.Stage == StageEstablished {
		text = fmt.Sprintf("lost the connection to %v: %v", e.Peer, e.Err)
	}
	if e.Advice != "" {
		text += "; " + e.Advice
	}
	return text
}

// Unwrap returns the cause.
func (e *ConnError) Unwrap() error { return e.Err }
