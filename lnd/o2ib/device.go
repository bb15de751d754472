package o2ib

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/base/quirks"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/internal/driver/spin"
	"github.com/lnetd/lnetd/rdma"
)

// device is what the driver keeps on one open device. Only the manager's goroutine changes it.
type device struct {
	rdma.Device
	world   sched.World
	cores   *spin.Cores // for its shards to poll on
	info    rdma.DeviceInfo
	quirks  quirks.Quirks
	keys    KeyMode // never KeysAuto
	bounces bool    // small sinks go through a connection's bounce buffer
	// leastShared is the least size of a shard's shared receive queue, or 0 if shards have none.
	leastShared        int
	reportsLastReceive bool
	releaser           *releaser
	registrar          registrar
	idleStaging        atomic.Int64 // bytes. Any goroutine changes it
	closing            sync.Once
	closed             atomic.Bool
	// report is told of failures to release a resource.
	report func(error)
	// fail closes the device, with all its connections, and takes the interface down meanwhile.
	fail func(cause error)
	// unpin frees some of a router's idle pinned memory, and reports whether there was any.
	unpin func() bool

	shards      []*shard         // in the order of their making
	byPartition map[int][]*shard // likewise
}

// deviceOf runs on the manager's goroutine, so only one ever makes a device.
func (d *driver) deviceOf(opened *conn.Device) (*device, error) {
	d.mu.Lock()
	dev := d.devices[opened]
	d.mu.Unlock()
	if dev != nil {
		return dev, nil
	}
	info := opened.Info()
	dev = &device{
		Device: opened.Device, world: d.world, cores: spin.CoresIf(d.config.BusyPoll), info: info, byPartition: map[int][]*shard{},
		quirks: info.Quirks(),
		fail:   func(cause error) { d.endpoint.manager.FailDevice(opened, cause) }, unpin: d.unpin, report: d.report,
		registrar: registrar{log: d.config.Logger, underWay: map[*pinned.Region]bool{}},
	}
	if err := errors.Join(dev.chooseKeys(d.config.Keys), dev.chooseReceives(&d.config)); err != nil {
		return nil, err
	}
	if dev.quirks.SlowDeregister {
		dev.releaser = newReleaser(d.world)
	}
	opened.OnEvent(dev.handleEvent)
	opened.OnClose(func() error {
		d.mu.Lock()
		delete(d.devices, opened)
		d.mu.Unlock()
		return errors.Join(dev.close(), d.config.Regions.Forget(dev.Device))
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.devices[opened] = dev
	return dev, nil
}

// close may come twice: from a driver that closes before its siblings, and when the device closes.
func (dev *device) close() (err error) {
	dev.closing.Do(func() { err = dev.closeShards() })
	return err
}

func (dev *device) closeShards() (err error) {
	dev.closed.Store(true)
	for _, s := range dev.shards {
		err = errors.Join(err, s.close())
	}
	dev.registrar.close(dev.world)
	dev.releaser.close(dev.world)
	return err
}

// handleEvent passes an asynchronous event to the shard that it concerns.
func (dev *device) handleEvent(e rdma.AsyncEvent) {
	if dev.closed.Load() {
		return
	}
	for _, s := range dev.shards {
		ofItsQueues := e.CQ == s.cq || (s.shared != nil && e.SRQ == s.shared.queue)
		if ofItsQueues && e.IsFailure() {
			s.post(func() { s.pollErr = e })
		}
		if s.shared == nil || e.Type != rdma.LastReceive {
			continue
		}
		if c := s.shared.find(e.QP); c != nil {
			s.post(c.lastReceiveReached)
		}
	}
}

// assignShard gives c a shard of its partition, with room for all its completions. It prefers the newest, which is the
// largest, so that one goroutine serves most of a partition. If no further shard can be made, another partition's will do.
func (dev *device) assignShard(c *connection) error {
	own := dev.byPartition[c.partition]
	if reserveInAny(own, c) {
		return nil
	}
	var s *shard
	err := dev.pin(func() (err error) {
		s, err = newShard(dev, c.partition, dev.nextSize(own, c.room))
		return err
	})
	if err != nil {
		if reserveInAny(dev.shards, c) {
			return nil
		}
		return err
	}
	dev.shards = append(dev.shards, s)
	dev.byPartition[c.partition] = append(own, s)
	if !s.reserve(c) {
		return fmt.Errorf("the device's completion queues cannot take %d more entries: lower peer_credits", c.room)
	}
	return nil
}

func reserveInAny(shards []*shard, c *connection) bool {
	for _, s := range slices.Backward(shards) {
		if s.reserve(c) {
			return true
		}
	}
	return false
}

// shardSize is how much a shard has of each thing that costs pinned memory.
type shardSize struct {
	entries          int // of the completion queue
	sharedBuffers    int // 0 without a shared receive queue
	unsignaledQueues int
}

const (
	// fullSizePartitions is how many of a device's partitions have shards of the full size.
	// With twice as many, new shards are half as large, so that memory follows connections and not cores.
	fullSizePartitions     = 8
	sharedBuffers          = 256
	entriesPerSharedBuffer = 256
)

// cqEntries is the full size of a partition's first, second and later completion queues. Each is
// far larger than the one before, because many small shards would each wake for a message or two.
var cqEntries = [...]int{1 << 10, 1 << 15, 1 << 18}

// nextSize returns the size of the shard that follows a partition's earlier ones. It has room for a connection at least.
func (dev *device) nextSize(earlier []*shard, room int) shardSize {
	partitions := len(dev.byPartition)
	if len(earlier) == 0 {
		partitions++
	}
	halvings := bits.Len(uint(partitions-1) / fullSizePartitions)
	size := shardSize{unsignaledQueues: max(maxUnsignaledQueues>>halvings, 1)}
	step := len(earlier)
	if dev.leastShared > 0 {
		step++ // shared receives are meant for many peers, and each shard costs a receive queue
		size.sharedBuffers = max(sharedBuffers>>halvings, dev.leastShared)
	}
	last := len(cqEntries) - 1
	entries := cqEntries[min(step, last)] >> halvings
	if len(earlier) > 0 {
		entries = max(entries, min(2*earlier[len(earlier)-1].size.entries, cqEntries[last]))
	}
	entries = max(entries, 2*(room+size.sharedBuffers))
	// Devices add an entry of their own, and then round up to a power of two.
	size.entries = min(1<<bits.Len(uint(entries-1))-1, dev.info.MaxCQEntries)
	if dev.leastShared > 0 {
		size.sharedBuffers = max(size.sharedBuffers, size.entries/entriesPerSharedBuffer)
	}
	return size
}
