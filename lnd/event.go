package lnd

import (
	"net/netip"
	"time"

	"github.com/lnetd/lnetd/nid"
)

// The names of the steps that a driver takes itself. A CM event has the kernel's name, such as ADDR_RESOLVED.
const (
	EventDial        = "DIAL"
	EventEstablished = "ESTABLISHED"
	EventRefused     = "REFUSED" // this node turned a peer away
	EventFailure     = "FAILURE_RECORDED"
	EventClosing     = "CLOSE_RECORDED" // in good order
	EventReleased    = "LAST_REF_DROPPED"
	EventDestroyed   = "ID_DESTROYED"
)

// Event is a step in the life of a connection. Messages make none.
type Event struct {
	Time      time.Time `json:"time"`
	Transport nid.Type  `json:"transport"`
	// Conn tells apart o2ib connections, whose addresses can be the same.
	Conn    uint64         `json:"conn,omitempty"`
	Local   netip.AddrPort `json:"local"`
	Remote  netip.AddrPort `json:"remote"`
	Name    string         `json:"name"`
	FromCM  bool           `json:"from_cm,omitempty"`
	Status  int            `json:"status,omitempty"` // a CM event's
	Reason  string         `json:"reason,omitempty"`
	Reject  string         `json:"reject,omitempty"` // the reason of a reject, sent or received, out of a small fixed set
	Failure bool           `json:"failure,omitempty"`
	// FromDevice marks an RDMA device's asynchronous event, which has the name that verbs gives it, such as QP_FATAL.
	FromDevice bool `json:"from_device,omitempty"`
}

// Observer takes events. It is called concurrently and under a driver's locks, so it must neither block nor call the node.
type Observer func(Event)
