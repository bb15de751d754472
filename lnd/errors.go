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
	// ErrNoMatch says that the target has no buffer for an exact GET.
	ErrNoMatch = errors.New("the target has no buffer that matches")
	// ErrTruncated says that a transfer which had to be whole was cut to the size of the peer's buffer.
	ErrTruncated = errors.New("the peer's buffer is too short for the whole transfer")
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

// Fault names a kind of failure, for programs. It is empty where none fits.
type Fault string

// The faults that a driver finds, in the order in which they can strike.
const (
	FaultNoInterface  Fault = "no-interface"  // this host has no working interface or RDMA device for the net
	FaultLockedMemory Fault = "locked-memory" // this process may not pin enough
	FaultUnreachable  Fault = "unreachable"   // no host answers for the address
	FaultNoRoute      Fault = "no-route"      // there is no IP route or fabric path
	FaultNoAnswer     Fault = "no-answer"     // nothing came back, and nothing shows whether the host is up
	FaultFiltered     Fault = "filtered"      // the host is up, and the request does not get through
	FaultNoListener   Fault = "no-listener"   // the port is closed
	FaultSilent       Fault = "silent"        // a listener has the request, and does not answer
	FaultNotLNet      Fault = "not-lnet"      // another program has the port
	FaultUnprivileged Fault = "unprivileged"  // refused, and our source port is above 1023
	FaultWrongNID     Fault = "wrong-nid"     // LNet refused, as it does a NID or net number that it does not have
	FaultRejected     Fault = "rejected"      // for a reason that the peer gave
)

// ConnError says why a connection could not be made or was lost. On o2ib it
// may wrap an *rdma.RejectError.
type ConnError struct {
	Peer   nid.NID
	Stage  Stage
	Fault  Fault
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
