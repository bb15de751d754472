package trace

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// tracepoint is one place in the kernel, and how to read it.
type tracepoint struct {
	group, name string
	fields      []string // the fields that decode needs
	// decode fills in what the record means. It leaves the name empty for one of no interest.
	decode func(record, *sighting)
}

func (t *tracepoint) String() string { return t.group + ":" + t.name }

func tracepoints() []tracepoint {
	cma := func(name string, decode func(record, *sighting), fields ...string) tracepoint {
		return tracepoint{"rdma_cma", name, append(fields, "cm_id", "srcaddr", "dstaddr"), func(r record, s *sighting) {
			s.Transport, s.id = nid.O2IB.String(), r.number("cm_id")
			s.Src, s.Dst = r.addresses()
			decode(r, s)
		}}
	}
	ib := func(name string, decode func(record, *sighting), fields ...string) tracepoint {
		return tracepoint{"ib_cma", name, append(fields, "local_id", "state"), func(r record, s *sighting) {
			s.Transport, s.ibID = nid.O2IB.String(), uint32(r.number("local_id"))
			decode(r, s)
		}}
	}
	tcp := func(group, name string, decode func(record, *sighting), fields ...string) tracepoint {
		return tracepoint{group, name, append(fields, "skaddr", "saddr", "daddr"), func(r record, s *sighting) {
			s.Transport, s.id = nid.TCP.String(), r.number("skaddr")
			s.Src, s.Dst = r.addresses()
			decode(r, s)
		}}
	}
	return []tracepoint{
		cma("cm_event_handler", decodeCMEvent, "event", "status"),
		cma("cm_send_req", named("REQ_SENT", leads)),
		cma("cm_send_rep", named("REP_SENT", leads)),
		cma("cm_send_rej", named("REJ_SENT", leads|hidden)), // ib_cma's has the reason
		cma("cm_send_rtu", named("RTU_SENT", establishes)),
		cma("cm_disconnect", named("DISCONNECTING", finishing)),
		cma("cm_id_destroy", named(lnd.EventDestroyed, ends|leads)),
		ib("icm_send_req", named("REQ_SENT", hidden)),
		ib("icm_send_rep", named("REP_SENT", hidden)),
		ib("icm_send_rej", decodeReject, "reason"),
		ib("icm_send_dup_req", decodeRepeatedRequest),
		{"ib_cma", "icm_issue_rej", nil, decodeKernelReject},
		tcp("sock", "inet_sock_set_state", decodeTCPState, "oldstate", "newstate", "protocol"),
		tcp("tcp", "tcp_retransmit_skb", decodeRetransmit),
		tcp("tcp", "tcp_send_reset", decodeReset("RESET_SENT")),
		tcp("tcp", "tcp_receive_reset", decodeReset("RESET_RECEIVED")),
	}
}

func named(name string, r role) func(record, *sighting) {
	return func(_ record, s *sighting) { s.Name, s.role = name, r }
}

func decodeCMEvent(r record, s *sighting) {
	e := rdma.CMEvent{Type: rdma.EventType(r.number("event")), Status: int(int32(r.number("status")))}
	s.Name, s.Status, s.Reason, s.Failure = e.Type.String(), e.Status, e.Reason(), e.IsFailure()
	switch e.Type { //nolint:exhaustive // the others play no role
	case rdma.AddrResolved, rdma.AddrError, rdma.ConnectRequest:
		s.role = opens
	case rdma.Established:
		s.role = establishes
	}
}

// The states of an InfiniBand connection in which a request has been acknowledged (MRA) but not answered.
const ibMRASent, ibMRAReceived = 4, 5

func decodeReject(r record, s *sighting) {
	e := rdma.CMEvent{Type: rdma.Rejected, Status: int(r.number("reason"))}
	s.Name, s.Status, s.Reason, s.Failure = "REJ_SENT", e.Status, e.Reason(), true
	if r.number("state") == ibMRAReceived {
		s.Reason += ", after an MRA: the peer had the request and did not answer"
	}
}

// decodeKernelReject is for a request that never got an id. The record has neither addresses nor the reason.
func decodeKernelReject(_ record, s *sighting) {
	s.Transport, s.Name, s.Reason, s.Failure = nid.O2IB.String(), "REJ_SENT", "no listener, or else a stale connection", true
}

func decodeRepeatedRequest(r record, s *sighting) {
	if r.number("state") == ibMRASent {
		s.Name, s.Reason = "MRA_SENT", "a peer repeats a request that a listener here has not answered"
	}
}

func tcpStateName(state uint64) string {
	names := [...]string{1: "ESTABLISHED", "SYN_SENT", "SYN_RECV", "FIN_WAIT1", "FIN_WAIT2", "TIME_WAIT", "CLOSE", "CLOSE_WAIT", "LAST_ACK", "LISTEN", "CLOSING", "NEW_SYN_RECV"}
	if state == 0 || state >= uint64(len(names)) {
		return fmt.Sprintf("STATE_%d", state)
	}
	return names[state]
}

func decodeTCPState(r record, s *sighting) {
	was, now := r.number("oldstate"), r.number("newstate")
	if r.number("protocol") != unix.IPPROTO_TCP || was == now || was == unix.BPF_TCP_LISTEN || now == unix.BPF_TCP_LISTEN {
		return
	}
	s.Name = tcpStateName(now)
	switch {
	case now == unix.BPF_TCP_SYN_SENT:
		s.role = opens
	case now == unix.BPF_TCP_ESTABLISHED && was == unix.BPF_TCP_SYN_RECV:
		s.role = opens | establishes
	case now == unix.BPF_TCP_ESTABLISHED:
		s.role = establishes
	case now == unix.BPF_TCP_CLOSE && was == unix.BPF_TCP_SYN_SENT:
		s.role, s.Failure, s.Reason = ends, true, "the connect failed"
	case now == unix.BPF_TCP_CLOSE && was == unix.BPF_TCP_ESTABLISHED:
		s.role, s.Failure, s.Reason = ends, true, "aborted or timed out"
	case now == unix.BPF_TCP_CLOSE:
		s.role = ends
	case now != unix.BPF_TCP_SYN_RECV:
		s.role = finishing
	}
}

func decodeRetransmit(r record, s *sighting) {
	s.Name = "RETRANSMIT"
	if r.number("state") == unix.BPF_TCP_SYN_SENT {
		s.Reason = "of the SYN"
	}
}

func decodeReset(name string) func(record, *sighting) {
	return func(_ record, s *sighting) {
		s.Name, s.Failure, s.role = name, true, reset
		if s.id == 0 {
			s.Reason, s.role = "no socket takes the packet", reset|ends
		}
	}
}
