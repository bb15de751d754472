package rdmasim

import (
	"github.com/lnetd/lnetd/internal/prefetch"
	"github.com/lnetd/lnetd/rdma"
)

// Anticipate names the queue pairs of three sends to come, the nearest first; any may be nil. An adapter finds
// the receive request and stores size bytes without the CPU. Here those are cache misses, which a benchmark can thus hide.
func (n *Network) Anticipate(upcoming *[3]rdma.QP, size int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if q, ok := upcoming[2].(*qp); ok {
		prefetch.Object(q)
	}
	if q, ok := upcoming[1].(*qp); ok {
		prefetch.Object(q.peer)
	}
	if q, ok := upcoming[0].(*qp); ok && q.peer != nil && q.peer.receives.Len() > 0 {
		receive := q.peer.receives.At(0)
		q.peer.receives.Prefetch()
		prefetch.Range(receive.Addr, size)
		if memory, slot := q.peer.device.memory, int(receive.LKey>>keyShift); slot < len(memory) {
			prefetch.Object(&memory[slot])
		}
	}
}
