package o2ib

import (
	"errors"

	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/rdma"
)

const (
	bounceSlotSize = 8 << 10
	maxBounceSlots = 32
)

type bounceState uint8

const (
	bounceUnused bounceState = iota
	bounceUnbound
	bounceBinding
	bounceReady
	bounceUnavailable
)

// bounceBuffer is a connection's own memory for small sinks. Copying out of it costs
// less than making and ending a key. Its window is bound once, to this queue
// pair only, so a peer that abuses the lasting key can spoil only its own data.
type bounceBuffer struct {
	state  bounceState
	region *pinned.Region
	mr     rdma.MR
	window rdma.Window
	slots  [][]byte // the free ones, zeroed
}

// takeSlot returns a free slot, or nil. The first call begins the set-up, so an idle connection has none.
func (k *keyring) takeSlot(dev *device, depth int) []byte {
	buffer := &k.bounce
	if buffer.state == bounceUnused {
		buffer.state = bounceUnbound
		if k.makeBounceBuffer(dev, min(2*depth, maxBounceSlots)) != nil {
			buffer.state = bounceUnavailable // sinks are then exposed one by one
		}
	}
	if buffer.state != bounceReady || len(buffer.slots) == 0 {
		return nil
	}
	slot := buffer.slots[len(buffer.slots)-1]
	buffer.slots = buffer.slots[:len(buffer.slots)-1]
	return slot
}

func (k *keyring) makeBounceBuffer(dev *device, slots int) (err error) {
	buffer := &k.bounce
	if buffer.region, err = pinned.NewRegion(slots * bounceSlotSize); err != nil {
		return err
	}
	if buffer.mr, err = buffer.region.Register(dev.Device, rdma.LocalWrite|rdma.WindowBind); err == nil {
		buffer.window, err = dev.NewWindow()
	}
	if err != nil {
		buffer.window = rdma.Window{}
		return errors.Join(err, buffer.free())
	}
	buffer.window = buffer.window.Next()
	for b := buffer.region.Bytes(); len(b) > 0; b = b[bounceSlotSize:] {
		buffer.slots = append(buffer.slots, b[:bounceSlotSize])
	}
	return nil
}

func (buffer *bounceBuffer) free() error {
	if buffer.region == nil {
		return nil
	}
	return buffer.region.Free()
}

func bindRequest(w rdma.Window, mr rdma.MR, b []byte) rdma.SendWR {
	return rdma.SendWR{Op: rdma.OpBind, Window: w.Handle, RKey: w.Key, MR: mr.Handle, Addr: rdma.Addr(b), Length: uint32(len(b))}
}
