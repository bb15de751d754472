package o2ib

import (
	"errors"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/rdma"
)

// sharedTag is the tag of a slot that no shard has.
const sharedTag workID = 0xFFFF << workSlotShift

// sharedReceives is one receive queue for all of a shard's connections. Their credits
// then promise more buffers than there are: a peer that finds none retries until there is one.
type sharedReceives struct {
	queue   rdma.SRQ
	buffers receiveBuffers
	spent   []rdma.RecvWR // only the shard touches it

	mu          lock.Mutex
	connections map[uint32]*connection // by queue pair
}

func newSharedReceives(dev *device, count int) (*sharedReceives, error) {
	queue, err := dev.NewSRQ(count)
	if err != nil {
		return nil, err
	}
	s := &sharedReceives{queue: queue, connections: map[uint32]*connection{}}
	if err = s.buffers.init(dev, count, sharedTag); err == nil {
		err = queue.PostRecv(s.buffers.all())
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *sharedReceives) add(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connections[c.qp.Number()] = c
}

func (s *sharedReceives) remove(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.connections, c.qp.Number())
}

func (s *sharedReceives) find(queuePair uint32) *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connections[queuePair]
}

// spend has a batch's buffers posted again after it, and finds the connection that filled each, unless that has left.
func (s *sharedReceives) spend(batch []rdma.Completion, owners []*connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, wc := range batch {
		if id := workID(wc.ID); id.tag() == sharedTag {
			s.spent = append(s.spent, s.buffers.request(id.value()))
			owners[i] = s.connections[wc.QP]
		}
	}
}

func (s *sharedReceives) repost() error {
	if len(s.spent) == 0 {
		return nil
	}
	err := s.queue.PostRecv(s.spent)
	s.spent = s.spent[:0]
	return err
}

func (s *sharedReceives) close() error {
	if s == nil {
		return nil
	}
	return errors.Join(s.queue.Destroy(), s.buffers.free())
}
