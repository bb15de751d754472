package o2ib

import (
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/rdma"
)

// receiveBuffers is the memory of a receive queue.
type receiveBuffers struct {
	region *pinned.Region
	memory []byte // the region's
	lkey   uint32
	tag    workID
}

func (r *receiveBuffers) init(dev *device, count int, tag workID) error {
	region, mr, err := dev.newRegion(count*wire.IBMessageSize, rdma.LocalWrite)
	if err == nil {
		*r = receiveBuffers{region: region, memory: region.Bytes(), lkey: mr.LKey, tag: tag}
	}
	return err
}

func (r *receiveBuffers) bytes(i int) []byte {
	return r.memory[i*wire.IBMessageSize:][:wire.IBMessageSize]
}

func (r *receiveBuffers) request(i int) rdma.RecvWR {
	return rdma.RecvWR{ID: uint64(r.tag) | uint64(i), Addr: rdma.Addr(r.bytes(i)), Length: wire.IBMessageSize, LKey: r.lkey}
}

func (r *receiveBuffers) all() []rdma.RecvWR {
	wrs := make([]rdma.RecvWR, len(r.memory)/wire.IBMessageSize)
	for i := range wrs {
		wrs[i] = r.request(i)
	}
	return wrs
}

func (r *receiveBuffers) free() error {
	if r.region == nil {
		return nil
	}
	r.memory = nil
	return r.region.Free()
}
