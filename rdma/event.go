package rdma

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// EventType is the kind of a CM event.
type EventType uint32

// The CM events, with the kernel's numbers.
const (
	AddrResolved EventType = iota
	AddrError
	RouteResolved
	RouteError
	ConnectRequest
	ConnectResponse
	ConnectError
	Unreachable
	Rejected
	Established
	Disconnected
	DeviceRemoval
	AddrChange EventType = 14
)

func (t EventType) String() string {
	names := [...]string{
		"ADDR_RESOLVED", "ADDR_ERROR", "ROUTE_RESOLVED", "ROUTE_ERROR", "CONNECT_REQUEST",
		"CONNECT_RESPONSE", "CONNECT_ERROR", "UNREACHABLE", "REJECTED", "ESTABLISHED", "DISCONNECTED",
		"DEVICE_REMOVAL", "MULTICAST_JOIN", "MULTICAST_ERROR", "ADDR_CHANGE", "TIMEWAIT_EXIT",
	}
	if uint64(t) >= uint64(len(names)) {
		return fmt.Sprintf("EVENT_%d", uint32(t))
	}
	return names[t]
}

// CMEvent is a CM event. It is also the error of a connection or an attempt that it ends.
type CMEvent struct {
	Token       uint64 // of the id, or of the listener for a ConnectRequest
	Type        EventType
	Status      int // a negative errno, a reject's reason, or 0
	PrivateData []byte
	Request     ID // the new id of a ConnectRequest, which the reader must destroy
}

// IsFailure reports whether the event says that something went wrong. A disconnect does not.
func (e CMEvent) IsFailure() bool {
	return e.Status != 0 || slices.Contains([]EventType{AddrError, RouteError, ConnectError, Unreachable, Rejected, DeviceRemoval}, e.Type)
}

// Reason returns the status in words, or nothing if it says nothing.
func (e CMEvent) Reason() string {
	switch {
	case e.Status < 0:
		errno := syscall.Errno(-e.Status)
		return fmt.Sprintf("%v (%s)", errno, cmp.Or(unix.ErrnoName(errno), "no name"))
	case e.Type == Rejected:
		return fmt.Sprintf("%s (CM reason %d)", (&RejectError{Reason: e.Status}).Text(), e.Status)
	case e.Status > 0:
		return fmt.Sprintf("status %d", e.Status)
	}
	return ""
}

func (e CMEvent) Error() string {
	switch {
	case e.Type == Rejected:
		return e.Unwrap().Error()
	case e.Status < 0:
		return fmt.Sprintf("%v (%v)", e.Type, e.Unwrap())
	case e.Status > 0:
		return fmt.Sprintf("%v (status %d)", e.Type, e.Status)
	}
	return e.Type.String()
}

// Unwrap returns a [*RejectError], an errno, or nil.
func (e CMEvent) Unwrap() error {
	switch {
	case e.Type == Rejected:
		return &RejectError{Reason: e.Status, PrivateData: e.PrivateData}
	case e.Status < 0:
		return syscall.Errno(-e.Status)
	}
	return nil
}

// The InfiniBand reject reasons that mean something here.
const (
	rejectNoListener  = 8
	RejectStale       = 10
	RejectApplication = 28
)

// RejectError is a refused connection.
type RejectError struct {
	// Reason is a positive InfiniBand code, or a negative errno on iWARP.
	Reason int
	// PrivateData may be absent, short, or padded with zeros.
	PrivateData []byte
}

// ByApplication reports whether the program behind the listener refused, and
// not its kernel. On iWARP only private data tells the two apart.
func (e *RejectError) ByApplication() bool {
	if e.Reason < 0 {
		return len(e.PrivateData) > 0
	}
	return e.Reason == RejectApplication
}

// NoListener reports whether nothing listens on the port.
func (e *RejectError) NoListener() bool {
	if e.Reason < 0 { // iWARP
		return len(e.PrivateData) == 0
	}
	return e.Reason == rejectNoListener
}

// Text returns the reason in words.
func (e *RejectError) Text() string {
	texts := [...]string{
		1: "no queue pair free", "no end-to-end context free", "out of resources", "timed out or gave up",
		"request not supported", "bad communication ID", "bad communication instance", "no listener",
		"bad transport type", "stale connection", "no such datagram channel", "bad GID", "bad LID",
		"bad service level", "bad traffic class", "bad hop limit", "bad packet rate", "bad alternate GID",
		"bad alternate LID", "bad alternate service level", "bad alternate traffic class",
		"bad alternate hop limit", "bad alternate packet rate", "use another port and CM", "use another port",
		"bad path MTU", "too few responder resources", "refused by the application", "bad RNR retry count",
		"duplicate communication ID", "bad class version", "bad flow label", "bad alternate flow label",
		35: "vendor option not supported",
	}
	switch {
	case e.Reason < 0:
		return syscall.Errno(-e.Reason).Error()
	case e.Reason < len(texts) && texts[e.Reason] != "":
		return texts[e.Reason]
	}
	return "unknown reason"
}

func (e *RejectError) Error() string {
	return fmt.Sprintf("rejected: %s (CM reason %d)", e.Text(), e.Reason)
}
