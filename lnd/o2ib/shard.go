package o2ib

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/internal/worker"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

const (
	pollBatch = 128
	leastRoom = 16 // no connection reserves fewer entries
)

// workID names a work request to the device: a slot of the shard, the generation
// of the connection in it, a send flag, and a receive buffer or a count of sends.
type workID uint64

const (
	workValueBits        = 16
	workSend      workID = 1 << workValueBits
	workTagShift         = workValueBits + 1
	workSlotShift        = 48
)

func (id workID) slot() int   { return int(id >> workSlotShift) }
func (id workID) tag() workID { return id >> workTagShift << workTagShift }
func (id workID) value() int  { return int(id & (workSend - 1)) }

// outcome is a message that goes back to its owner once the locks are dropped.
type outcome struct {
	owner  lnd.Owner
	result lnd.Result
}

// shard is one goroutine with a completion queue that many connections share.
// It handles messages inline, and posts what they cause once for each batch.
type shard struct {
	cq      rdma.CQ
	slots   []atomic.Pointer[connection]
	buffers bufferPool
	shared  *sharedReceives // or nil
	hasWork atomic.Bool     // tasks is not empty
	wake    chan struct{}
	done    chan struct{}

	silentQueues atomic.Int32 // whose last request was not signalled

	// Only the shard's goroutine touches these.
	completions [pollBatch]rdma.Completion
	owners      [pollBatch]*connection // of the completions
	touched     []*connection
	outcomes    []outcome
	parsed      wire.IBMessage
	reposts     []rdma.RecvWR
	stopping    bool
	pollErr     error

	mu         sync.Mutex
	tasks      []func()
	size, used int // completion queue entries
	generation uint32
	nextSlot   int
}

func newShard(device rdma.Device, entries, shared int) (*shard, error) {
	cq, err := device.NewCQ(entries)
	if err != nil {
		return nil, err
	}
	s := &shard{
		cq: cq, slots: make([]atomic.Pointer[connection], entries/leastRoom),
		size:    entries - entries/8 - shared, // the rest is for flushes of connections that have left
		buffers: bufferPool{device: device}, wake: make(chan struct{}, 1), done: make(chan struct{}),
	}
	if shared > 0 {
		if s.shared, err = newSharedReceives(device, shared, len(s.slots)); err != nil {
			return nil, errors.Join(err, cq.Destroy())
		}
	}
	go s.run()
	return s, nil
}

func (s *shard) load(room int) (used int, fits bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used, s.used+room <= s.size
}

func (s *shard) admit(c *connection) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range s.slots {
		i := s.nextSlot
		if s.nextSlot = (i + 1) % len(s.slots); s.slots[i].Load() == nil && s.used+c.room <= s.size {
			s.used += c.room
			s.generation++
			c.shard, c.tag = s, workID(i)<<workSlotShift|workID(s.generation<<1)<<workValueBits
			s.slots[i].Store(c)
			return nil
		}
	}
	return fmt.Errorf("the device's completion queues cannot take %d more entries: lower peer_credits", c.room)
}

// retire makes the shard forget c; its later completions are ignored.
func (s *shard) retire(c *connection) {
	s.slots[c.tag.slot()].Store(nil)
	if s.shared != nil && c.qp != nil {
		s.shared.remove(c)
	}
}

func (s *shard) giveBack(room int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used -= room
}

// post has the shard run task between batches, after one more poll.
func (s *shard) post(task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tasks = append(s.tasks, task)
	s.hasWork.Store(true)
	s.cq.Wake() // under the lock, so that the shard cannot end and the queue go first
	worker.Signal(s.wake)
}

func (s *shard) takeTasks() (tasks []func()) {
	if s.hasWork.Load() {
		s.mu.Lock()
		tasks, s.tasks = s.tasks, nil
		s.hasWork.Store(false)
		s.mu.Unlock()
	}
	return tasks
}

func (s *shard) runTasks(tasks []func()) {
	for _, task := range tasks {
		task()
		s.flush()
	}
}

func (s *shard) run() {
	defer close(s.done)
	err := errors.Join(s.cq.Watch(s.drain), s.pollErr)
	if s.stopping {
		return
	}
	// The queue is broken, but its connections still need the shard to let go of them.
	s.mu.Lock()
	s.size = 0
	s.mu.Unlock()
	for i := range s.slots {
		if c := s.slots[i].Load(); c != nil {
			c.link.Fail(err)
		}
	}
	for s.runTasks(s.takeTasks()); !s.stopping; s.runTasks(s.takeTasks()) {
		<-s.wake
	}
}

func (s *shard) drain() bool {
	for {
		tasks := s.takeTasks()
		var n int
		n, s.pollErr = s.cq.Poll(s.completions[:])
		s.handleBatch(s.completions[:n])
		if s.shared != nil && s.pollErr == nil {
			s.pollErr = s.shared.repost()
		}
		s.flush()
		s.runTasks(tasks)
		if s.stopping || s.pollErr != nil {
			return false
		}
		if n == 0 {
			return true
		}
	}
}

// enter locks c and takes over its flushing until the end of the batch.
func (s *shard) enter(c *connection) {
	c.mu.Lock()
	if !c.batching {
		c.batching = true
		s.touched = append(s.touched, c)
	}
}

// leave unlocks c and returns the messages that finished meanwhile.
func (s *shard) leave(c *connection) {
	c.mu.Unlock()
	for _, o := range s.outcomes {
		o.owner.Done(o.result)
	}
	clear(s.outcomes)
	s.outcomes = s.outcomes[:0]
}

func (s *shard) flush() {
	for _, c := range s.touched {
		c.mu.Lock()
		if c.isOpen {
			c.repostLocked()
			c.flushLocked(true)
		}
		// The owners of what has gone may send more, and no completion will come to flush that.
		for len(s.outcomes) > 0 {
			s.leave(c)
			if c.mu.Lock(); c.isOpen {
				c.flushLocked(true)
			}
		}
		c.batching, c.registered = false, false
		c.mu.Unlock()
	}
	clear(s.touched)
	s.touched = s.touched[:0]
}

func (s *shard) close() error {
	s.post(func() { s.stopping = true })
	<-s.done
	return errors.Join(s.shared.close(), s.cq.Destroy(), s.buffers.close())
}
