package lnet

import "github.com/lnetd/lnetd/lnd"

// The limits of all lazy portals together. Beyond them PUTs are dropped.
const (
	maxBacklogMessages = 1 << 16
	maxBacklogBytes    = 64 << 20
)

type backlogSize struct{ messages, bytes int }

// heldPut is a copy of a PUT that waits for a buffer. A kernel would leave it
// unread, and so block everything behind it on the connection.
type heldPut struct {
	ni     *netIf
	link   *link
	hop    Process
	header lnd.Header
	data   []byte
}

// SetLazy makes a portal hold unmatched PUTs until a buffer for them is attached,
// up to 65,536 messages and 64 MiB on the node. Turning that off drops those held.
func (n *Node) SetLazy(portal uint32, lazy bool) error {
	if err := checkPortal(portal); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.portals[portal].lazy = lazy
	n.replayLater(&n.portals[portal])
	return nil
}

func (b *backlogSize) reserve(length uint32) bool {
	if b.messages >= maxBacklogMessages || b.bytes+int(length) > maxBacklogBytes {
		return false
	}
	b.messages, b.bytes = b.messages+1, b.bytes+int(length)
	return true
}

func (b *backlogSize) release(length uint32) { b.messages, b.bytes = b.messages-1, b.bytes-int(length) }

// holdLocked keeps a PUT whose payload has arrived.
func (n *Node) holdLocked(m *message) {
	p := &n.portals[m.Header.Portal]
	p.backlog = append(p.backlog, &heldPut{m.ni, m.link, m.Hop, m.Header, m.Data})
	if !p.lazy || n.findBufferLocked(&m.Header) != nil { // changed while it was arriving
		n.replayLater(p)
	}
}

func (n *Node) replayLater(p *portal) {
	n.later.Post(func() {
		type delivery struct {
			m    *message
			data []byte
		}
		var deliveries []delivery
		n.mu.Lock()
		held := p.backlog
		p.backlog = nil
		for _, put := range held {
			d := n.findBufferLocked(&put.header)
			if d == nil && p.lazy {
				p.backlog = append(p.backlog, put)
				continue
			}
			n.backlog.release(put.header.Length)
			m := n.newMessageLocked(put.ni, put.link, put.hop, &put.header, receiving)
			if cause := m.placeLocked(d); cause == "" {
				deliveries = append(deliveries, delivery{m, put.data})
			} else {
				n.dropLocked(m, cause)
			}
		}
		n.mu.Unlock()
		for _, d := range deliveries {
			copy(d.m.Data, d.data)
			d.m.Done(lnd.Result{})
		}
	})
}
