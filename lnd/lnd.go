// Package lnd is the contract between an LNet node and its network drivers.
package lnd

import (
	"net/netip"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// Driver moves messages for one local interface. It is safe for concurrent use.
// No method but Close calls an owner, or any method of [Host], so the node may hold its own lock.
type Driver interface {
	// Send queues m, connecting if need be. It never blocks. After an error m has not been taken.
	// b is nil, or the caller's batch, to which the driver may leave the write.
	Send(m *Message, b *Batch) error
	// Recall takes m back if none of it has gone out; its owner is then not called. For a message that
	// the driver does not hold it returns false, and reads no exported field, so m may be in use elsewhere.
	Recall(m *Message) bool
	// Pending says where the attempt to connect to a peer stands. It is nil if there is none.
	Pending(peer wire.Process) *ConnError
	// Reset closes the connections to a peer. It is the only way to end a
	// transfer that has begun.
	Reset(peer wire.Process, cause error)
	// Resume has the driver look again at the [Message.Parked] messages from a peer.
	Resume(from wire.Process)
	// Tune changes how many connections a peer gets when it is next dialed, and how long a transfer may make no progress.
	Tune(connsPerPeer int, timeout time.Duration)
	// Connections describes the open connections and attempts.
	Connections() []Connection
	// Close fails all messages and returns when the driver has stopped.
	Close() error
}

// Host is the node as a driver sees it. Its methods never block. They may call
// [Driver.Send], so the driver holds none of its locks.
type Host interface {
	// Place returns the partition, from 0, of the nth connection with a peer, and the receiver of what arrives on it.
	// A driver gives each new connection the lowest n that is free. It handles all connections of one partition
	// together, and apart from those of other partitions. Place never calls the driver, which may hold its locks.
	Place(peer wire.Process, n int) (partition int, r Receiver)
	// Connected reports a new connection. The incarnation changes when the peer restarts.
	// Calls of Connected and Disconnected for one peer come in the order of their events, and never overlap.
	Connected(peer wire.Process, incarnation uint64)
	// Disconnected reports that the last connection to a peer is gone, or that connecting failed.
	Disconnected(peer wire.Process, cause error)
	// LinkChanged reports why the interface is unusable, or nil once it works again.
	LinkChanged(down error)
	// Allow reports whether a peer that claims a NID may connect from an address.
	Allow(claimed nid.NID, from netip.Addr) bool
	LimitRecorder
}

// Receiver takes what arrives on one connection. Like a [Host]'s, its methods never block, and may call [Driver.Send].
type Receiver interface {
	// Receive offers an incoming message. If it returns one, the driver stores the first len(Data) bytes of the payload there.
	// With nil the payload has been copied already, or is not wanted. An error comes from [Violation.Because], and ends the connection.
	Receive(*Arrival) (*Message, error)
}

// Arrival is an incoming message as a driver offers it. The receiver keeps no part of it.
type Arrival struct {
	From   wire.Process
	Header *wire.Header

	// Whole says that Payload is all of the payload. The receiver may then copy it at once, and return no message.
	Whole   bool
	Payload []byte

	// Direct marks a GET that the driver answers itself, from the returned message's Data. Nil then means that nothing matched.
	Direct bool

	// Batch is that of the driver's goroutine, or nil.
	Batch *Batch
}

// Connection describes one connection. Fields that a transport lacks are zero.
type Connection struct {
	Peer       wire.Process `json:"peer"`
	State      string       `json:"state"`
	Type       string       `json:"type,omitempty"` // tcp: control, bulk-in, bulk-out or any
	Active     bool         `json:"active"`         // this side dialed
	Depth      int          `json:"depth"`          // the agreed queue depth
	Credits    int          `json:"credits"`        // messages that this side may start
	Owed       int          `json:"owed"`           // credits to hand back
	Reserve    int          `json:"reserve"`        // buffers free for answers
	Queued     int          `json:"queued"`         // messages waiting to go out
	InFlight   int          `json:"in_flight"`      // transfers that have begun
	References int          `json:"references"`
	Keys       string       `json:"keys,omitempty"` // o2ib: how sinks are exposed
	TCP        TCPInfo      `json:"tcp,omitzero"`
}

// TCPInfo is what the kernel knows of a TCP connection. The counts are since it was made.
type TCPInfo struct {
	RTT           time.Duration `json:"rtt_ns"`     // TCP's mean, which includes the time by which the peer delays its acknowledgements
	MinRTT        time.Duration `json:"min_rtt_ns"` // the shortest of the last five minutes
	Segments      uint32        `json:"segments"`   // of data that this side has sent, with the retransmits
	Retransmits   uint32        `json:"retransmits"`
	Needless      uint32        `json:"needless"` // retransmits of what the peer already had
	BytesSent     uint64        `json:"bytes_sent"`
	BytesReceived uint64        `json:"bytes_received"`
	RemotePort    uint16        `json:"remote_port"`
	SendBuffer    int           `json:"send_buffer"`
	ReceiveBuffer int           `json:"receive_buffer"`
	// LocalMTU is that of this host's route. PathMTU is less if the peer or a router has asked for smaller packets.
	LocalMTU int `json:"local_mtu"`
	PathMTU  int `json:"path_mtu"`
}

// Handshake is what a probe has seen, as far as it got. Fields that it could not see are zero.
type Handshake struct {
	LocalPort, RemotePort uint16
	// Depth is an o2ib peer's queue depth.
	Depth int
	// PeerMTU is the largest packet that a tcp peer takes. Reading it needs CAP_NET_ADMIN.
	PeerMTU int
	// FullSize is the size of the largest packet that a tcp connection would send, if one was tried. FullSizeLost says that it never arrived.
	FullSize     int
	FullSizeLost bool
}
