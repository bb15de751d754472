package o2ib

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/rdma"
)

const (
	maxBusyShards          = 8 // in a round
	entriesPerSharedBuffer = 256
)

// cqEntries is the size of the shards' completion queues. Shards come in rounds, one for each core, and each round is
// far larger than the last: many small shards would each wake for a message or two. Devices round one more up to a power of two.
var cqEntries = [...]int{1<<10 - 1, 1<<15 - 1, 1<<18 - 1}

// device is what the driver keeps on one open device. Only the manager's goroutine changes it.
type device struct {
	rdma.Device
	info   rdma.DeviceInfo
	keys   KeyMode // never KeysAuto
	lands  bool    // small sinks go through a connection's landing
	shared int     // the least size of each shard's shared receive queue, if it has one
	shards []*shard
}

func (d *Driver) deviceOf(opened *conn.Device) (*device, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if dev := d.devices[opened]; dev != nil {
		return dev, nil
	}
	dev := &device{Device: opened.Device, info: opened.Info(), keys: d.config.Keys}
	if d.config.SharedReceives {
		dev.shared = max(sharedBuffers, credits.ReceiveBuffers(d.config.Depth))
	}
	switch {
	case dev.keys == KeysAuto:
		dev.keys, dev.lands = KeysWindow, dev.info.Windows
		if !dev.info.Windows || dev.info.SoftRoCE {
			dev.keys = KeysRegister
		}
	case dev.keys == KeysWindow && !dev.info.Windows:
		return nil, fmt.Errorf("%s has no memory windows: choose the key mode auto or register", dev.info.Name)
	}
	d.devices[opened] = dev
	opened.OnClose(func() error {
		d.mu.Lock()
		delete(d.devices, opened)
		d.mu.Unlock()
		err := d.config.Regions.Forget(dev.Device)
		for _, s := range dev.shards {
			err = errors.Join(err, s.close())
		}
		return err
	})
	return dev, nil
}

// admit gives c a shard with room for all its completions. It spreads
// connections over the cores first, and then fills the least loaded shard, which also serves if no more can be made.
func (dev *device) admit(c *connection) error {
	var best *shard
	least := 0
	for _, s := range dev.shards {
		if load, fits := s.load(c.room); fits && (best == nil || load < least) {
			best, least = s, load
		}
	}
	cores := min(runtime.GOMAXPROCS(0), maxBusyShards)
	if best == nil || least > 0 && len(dev.shards)%cores != 0 {
		switch s, err := dev.newShard(len(dev.shards)/cores, c.room); {
		case err == nil:
			dev.shards, best = append(dev.shards, s), s
		case best == nil:
			return err
		}
	}
	return best.admit(c)
}

// newShard makes a shard of the given round, with room for a connection at least.
func (dev *device) newShard(round, room int) (*shard, error) {
	if dev.shared > 0 { // it is meant for many peers, and each shard costs a receive queue
		round++
	}
	entries := min(max(cqEntries[min(round, len(cqEntries)-1)], 2*(room+dev.shared)), dev.info.MaxCQEntries)
	if dev.shared == 0 {
		return newShard(dev.Device, entries, 0)
	}
	return newShard(dev.Device, entries, max(dev.shared, entries/entriesPerSharedBuffer))
}
