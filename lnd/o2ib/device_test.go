package o2ib

import (
	"slices"
	"testing"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/rdma"
)

// vectorDevice records the vector of each completion queue. Nothing ever completes on them.
type vectorDevice struct {
	rdma.Device
	vectors []int
}

type idleCQ struct{ wake chan struct{} }

func (d *vectorDevice) NewCQ(_, vector int) (rdma.CQ, error) {
	d.vectors = append(d.vectors, vector)
	return idleCQ{make(chan struct{}, 1)}, nil
}

func (idleCQ) Poll([]rdma.Completion) (int, error) { return 0, nil }
func (idleCQ) Destroy() error                      { return nil }
func (q idleCQ) Wake()                             { q.wake <- struct{}{} }

func (q idleCQ) Watch(drain func() bool) error {
	for drain() {
		<-q.wake
	}
	return nil
}

// spread gives a new device that many connections of depth 8, over its partitions in turn.
func spread(t *testing.T, connections, partitions int) (*device, *vectorDevice) {
	t.Helper()
	fake := new(vectorDevice)
	dev := &device{Device: fake, world: sched.Real{}, info: rdma.DeviceInfo{MaxCQEntries: 1<<22 - 1}, byPartition: map[int][]*shard{}}
	t.Cleanup(func() {
		for _, s := range dev.shards {
			if err := s.close(); err != nil {
				t.Errorf("closing a shard gave %v, want no error", err)
			}
		}
	})
	for i := range connections {
		c := &connection{partition: i % partitions, room: 50}
		if err := dev.assignShard(c); err != nil || !slices.Contains(dev.byPartition[c.partition], c.shard) {
			t.Fatalf("connection %d gave %v, want a shard of partition %d", i, err, c.partition)
		}
	}
	return dev, fake
}

func TestAPartitionOpensItsOwnQueueOnItsOwnVector(t *testing.T) {
	_, fake := spread(t, 12, 256)
	if want := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}; !slices.Equal(fake.vectors, want) {
		t.Errorf("12 connections in 256 partitions opened queues on the vectors %v, want %v", fake.vectors, want)
	}
}

func TestShardMemoryFollowsConnectionsAndNotPartitions(t *testing.T) {
	// perConnection counts completion queues and first send buffers, in bytes.
	perConnection := func(connections, partitions int) int {
		dev, _ := spread(t, connections, partitions)
		total := 0
		for _, s := range dev.shards {
			total += 64*s.size.entries + wire.IBMessageSize*firstChunk
		}
		return total / connections
	}
	const allowance = 24 << 10 // the smallest shard, and some rounding
	for _, connections := range []int{1, 8, 32, 128, 256, 1000, 4000, 10_000, 50_000} {
		few, many := perConnection(connections, 8), perConnection(connections, 256)
		t.Logf("%d connections: %d bytes each in 8 partitions, %d in 256", connections, few, many)
		if many > few+allowance {
			t.Errorf("each of %d connections costs %d bytes in 256 partitions, want at most %d more than the %d in 8", connections, many, allowance, few)
		}
	}
}
