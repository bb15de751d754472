package o2ib

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/spin"
	"github.com/lnetd/lnetd/internal/wire"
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

// shard is one goroutine with a completion queue that the connections of one partition share.
// It handles messages inline, and posts what they cause once for each batch.
type shard struct {
	size    shardSize
	world   sched.World
	cq      rdma.CQ
	slots   []atomic.Pointer[connection]
	buffers bufferPool // for messages
	sources bufferPool // for payloads that are copied to spare a registration
	windows windowPool
	shared  *sharedReceives // or nil
	hasWork atomic.Bool     // tasks is not empty
	wake    chan struct{}
	running sync.WaitGroup

	unsignaledQueues atomic.Int32 // send queues that keep buffers for unsignaled requests

	// Only the shard's goroutine touches these.
	completions [pollBatch]rdma.Completion
	owners      [pollBatch]*connection // of the completions
	batch       lnd.Batch
	arrival     lnd.Arrival
	outcomes    []outcome
	spareTasks  []func() // an emptied task list, reused so that post allocates nothing
	parsed      wire.IBMessage
	reposts     []rdma.RecvWR
	poller      spin.Poller
	stopping    bool
	pollErr     error

	mu             lock.Mutex
	tasks          []func()
	ended          bool
	capacity, used int // completion queue entries
	generation     uint32
	nextSlot       int
}

func newShard(dev *device, partition int, size shardSize) (*shard, error) {
	cq, err := dev.NewCQ(size.entries, partition)
	if err != nil {
		return nil, err
	}
	s := &shard{
		size: size, world: dev.world, cq: cq, slots: make([]atomic.Pointer[connection], size.entries/leastRoom),
		capacity: size.entries - size.entries/8 - size.sharedBuffers, // the eighth is for flushes of connections that have left
		buffers:  bufferPool{device: dev, size: wire.IBMessageSize, nextChunk: firstChunk},
		sources:  bufferPool{device: dev, size: sourceCopyLimit, nextChunk: firstChunk},
		windows:  windowPool{device: dev},
		wake:     make(chan struct{}, 1),
	}
	s.buffers.post, s.sources.post = s.post, s.post
	s.arrival = lnd.Arrival{Header: &s.parsed.Header, Batch: &s.batch}
	s.poller.Cores = dev.cores
	if size.sharedBuffers > 0 {
		if s.shared, err = newSharedReceives(dev, size.sharedBuffers); err != nil {
			return nil, errors.Join(err, cq.Destroy())
		}
	}
	sched.Go(dev.world, &s.running, func() { s.run(dev.fail) })
	return s, nil
}

// reserve gives c a slot and its room in the completion queue, if there is that much.
func (s *shard) reserve(c *connection) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used+c.room > s.capacity {
		return false
	}
	for range s.slots {
		i := s.nextSlot
		s.nextSlot = (i + 1) % len(s.slots)
		if s.slots[i].Load() != nil {
			continue
		}
		s.used += c.room
		s.generation++
		c.shard = s
		c.tag = workID(i)<<workSlotShift | workID(s.generation<<1)<<workValueBits
		s.slots[i].Store(c)
		return true
	}
	return false
}

// forget has c's later completions ignored.
func (s *shard) forget(c *connection) {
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
	if s.ended {
		return // Resume takes no lock, so it can meet a connection whose device has just closed
	}
	s.tasks = append(s.tasks, task)
	s.hasWork.Store(true)
	s.cq.Wake() // under the lock, so that the shard cannot end and the queue go first
	sched.Signal(s.wake)
}

func (s *shard) takeTasks() (tasks []func()) {
	if s.hasWork.Load() {
		s.mu.Lock()
		tasks = s.tasks
		s.tasks = s.spareTasks
		s.spareTasks = nil
		s.hasWork.Store(false)
		s.mu.Unlock()
	}
	return tasks
}

func (s *shard) runTasks(tasks []func()) {
	for _, task := range tasks {
		task()
		s.batch.Flush()
	}
	if len(tasks) > 0 {
		clear(tasks)
		s.spareTasks = tasks[:0]
	}
}

// watch handles completions until the shard stops, a poll fails, or the completion channel keeps failing.
func (s *shard) watch() (channelErr error) {
	var retry sched.Retry
	for {
		err := s.cq.Watch(s.drain)
		s.poller.Rest()
		if err == nil || s.stopping || s.pollErr != nil {
			return nil
		}
		pause := retry.Failed(s.world.Now())
		if retry.Lasting(s.world.Now()) {
			return fmt.Errorf("the RDMA device's completion channel keeps failing: %w", err)
		}
		sleep(s.world, pause)
	}
}

func (s *shard) run(failDevice func(error)) {
	channelErr := s.watch()
	if s.stopping {
		return
	}
	if channelErr != nil {
		failDevice(channelErr)
	}
	err := errors.Join(channelErr, s.pollErr)
	// The queue is broken, but its connections still need the shard to let go of them.
	s.mu.Lock()
	s.capacity = 0
	s.mu.Unlock()
	for i := range s.slots {
		if c := s.slots[i].Load(); c != nil {
			c.link.Fail(err)
		}
	}
	s.runTasks(s.takeTasks())
	for !s.stopping {
		sched.Block(s.world, func() { <-s.wake })
		s.runTasks(s.takeTasks())
	}
}

func (s *shard) drain() bool {
	for s.pollErr == nil {
		tasks := s.takeTasks()
		n := s.poll()
		s.runTasks(tasks)
		if s.stopping || s.pollErr != nil {
			return false
		}
		if n == 0 && !s.pollsBusily() {
			return true
		}
	}
	return false
}

// pollsBusily reports whether more work came before the shard would have slept. The queue is not armed again meanwhile, so it raises one interrupt at most.
func (s *shard) pollsBusily() bool {
	return s.poller.Begin() && s.poller.Until(func() bool {
		return s.poll() > 0 || s.pollErr != nil || s.hasWork.Load()
	})
}

// poll handles one batch of completions, and returns its size.
func (s *shard) poll() (n int) {
	n, s.pollErr = s.cq.Poll(s.completions[:])
	s.handleBatch(s.completions[:n])
	if s.shared != nil && s.pollErr == nil {
		s.pollErr = s.shared.repost()
	}
	s.batch.Flush()
	return n
}

// catchUp handles all completions that are in the queue now.
func (s *shard) catchUp() {
	for polled := 0; polled < s.size.entries && s.pollErr == nil; polled += pollBatch {
		if s.poll() < pollBatch {
			return
		}
	}
}

// enter locks c and takes over its flushing until the end of the batch.
func (s *shard) enter(c *connection) {
	c.mu.Lock()
	c.batching = true
	if !c.receiver.entered {
		c.receiver.entered = true
		s.batch.Add(c)
	}
}

// leave unlocks c and returns the messages that finished meanwhile.
func (s *shard) leave(c *connection) {
	c.mu.Unlock()
	if len(s.outcomes) > 0 {
		s.outcomes = giveBack(s.outcomes, &s.batch)
	}
}

// giveBack returns the list emptied.
func giveBack(outcomes []outcome, b *lnd.Batch) []outcome {
	for i, o := range outcomes {
		outcomes[i] = outcome{}
		o.owner.Done(o.result, b)
	}
	return outcomes[:0]
}

// flush ends the shard's batch for one connection.
func (s *shard) flush(c *connection) {
	for {
		c.mu.Lock()
		if c.isOpen {
			c.repostLocked()
			s.outcomes = c.flushLocked(&s.batch, s.outcomes)
		}
		if len(s.outcomes) == 0 {
			break
		}
		s.leave(c) // the owners may send more, and no completion would come to flush that
	}
	c.receiver.entered, c.batching, c.registered = false, false, false
	c.mu.Unlock()
}

func (s *shard) close() error {
	sched.Block(s.world, func() {
		s.post(func() { s.stopping = true })
		s.running.Wait()
	})
	s.mu.Lock()
	s.ended = true
	s.mu.Unlock()
	s.buffers.close()
	s.sources.close()
	return errors.Join(s.windows.close(), s.shared.close(), s.cq.Destroy())
}
