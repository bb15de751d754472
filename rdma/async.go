package rdma

import "fmt"

// AsyncType is the kind of an [AsyncEvent].
type AsyncType uint32

// The asynchronous events that mean something here, with the values that verbs gives them.
const (
	cqOverrun     AsyncType = 0
	qpAccessError AsyncType = 3 // the last of a queue pair's three failures
	DeviceFatal   AsyncType = 8
	srqError      AsyncType = 14
	// LastReceive says that a stopped queue pair will take no more buffers from its shared receive queue.
	LastReceive AsyncType = 16
)

var asyncTypes = [...]struct{ name, meaning string }{
	{"CQ_ERR", "a completion queue overran or failed"},
	{"QP_FATAL", "the queue pair failed"},
	{"QP_REQ_ERR", "the peer sent an invalid request"},
	{"QP_ACCESS_ERR", "the peer used a key or an address that it had not been given"},
	{"COMM_EST", "data came before the end of the handshake"},
	{"SQ_DRAINED", "the send queue has drained"},
	{"PATH_MIG", "the connection moved to its alternate path"},
	{"PATH_MIG_ERR", "the connection could not move to its alternate path"},
	{"DEVICE_FATAL", "the RDMA device has failed, or is being reset"},
	{"PORT_ACTIVE", "a port came up"},
	{"PORT_ERR", "a port went down"},
	{"LID_CHANGE", "a port's LID changed"},
	{"PKEY_CHANGE", "a port's partition keys changed"},
	{"SM_CHANGE", "a port has another subnet manager"},
	{"SRQ_ERR", "a shared receive queue failed"},
	{"SRQ_LIMIT_REACHED", "a shared receive queue is running low"},
	{"QP_LAST_WQE_REACHED", "the queue pair has taken its last shared receive buffer"},
	{"CLIENT_REREGISTER", "the subnet manager asks its clients to register again"},
	{"GID_CHANGE", "a port's GID table changed"},
}

// String returns the name that verbs gives the type.
func (t AsyncType) String() string {
	if uint64(t) >= uint64(len(asyncTypes)) {
		return fmt.Sprintf("ASYNC_EVENT_%d", uint32(t))
	}
	return asyncTypes[t].name
}

// AsyncEvent is an asynchronous event. It names a queue pair, a queue, or else nothing but its device.
type AsyncEvent struct {
	Type AsyncType
	QP   uint32 // see [QP.Number]
	CQ   CQ
	SRQ  SRQ
}

// IsFailure reports whether the event says that its object no longer works.
func (e AsyncEvent) IsFailure() bool {
	return e.Type <= qpAccessError || e.Type == DeviceFatal || e.Type == srqError
}

func (e AsyncEvent) Error() string {
	if uint64(e.Type) >= uint64(len(asyncTypes)) {
		return e.Type.String()
	}
	return fmt.Sprintf("%s (%v)", asyncTypes[e.Type].meaning, e.Type)
}
