package o2ib

import (
	"errors"

	"github.com/lnetd/lnetd/rdma"
)

const (
	landingSlotSize = 8 << 10
	maxLandingSlots = 32
)

type landingState uint8

const (
	landingUnused landingState = iota
	landingUnbound
	landingBinding
	landingReady
	landingUnavailable
)

// landing is a connection's own memory for small sinks. Copying out of it costs
// less than making and ending a key. Its window is bound once, to this queue
// pair only, so a peer that abuses the lasting key can spoil only its own data.
type landing struct {
	state  landingState
	region *rdma.Region
	mr     rdma.MR
	window rdma.Window
	slots  [][]byte // the free ones, zeroed
}

// takeSlot returns a free slot, or nil. The first call begins the set-up, so an idle connection has none.
func (k *keyring) takeSlot(dev *device, depth int) []byte {
	l := &k.landing
	if l.state == landingUnused {
		l.state = landingUnbound
		if k.makeLanding(dev, min(2*depth, maxLandingSlots)) != nil {
			l.state = landingUnavailable // sinks are then exposed one by one
		}
	}
	if l.state != landingReady || len(l.slots) == 0 {
		return nil
	}
	slot := l.slots[len(l.slots)-1]
	l.slots = l.slots[:len(l.slots)-1]
	return slot
}

func (k *keyring) makeLanding(dev *device, slots int) (err error) {
	l := &k.landing
	if l.region, err = rdma.NewRegion(slots * landingSlotSize); err != nil {
		return err
	}
	if l.mr, err = l.region.Register(dev.Device, rdma.LocalWrite|rdma.WindowBind); err == nil {
		l.window, err = k.takeWindow(dev)
	}
	if err != nil {
		return errors.Join(err, l.free())
	}
	for b := l.region.Bytes(); len(b) > 0; b = b[landingSlotSize:] {
		l.slots = append(l.slots, b[:landingSlotSize])
	}
	return nil
}

func (l *landing) free() error {
	if l.region == nil {
		return nil
	}
	return l.region.Free()
}

func bindRequest(w rdma.Window, mr rdma.MR, b []byte) rdma.SendWR {
	return rdma.SendWR{Op: rdma.OpBind, Window: w.Handle, RKey: w.Key, MR: mr.Handle, Addr: rdma.Addr(b), Length: uint32(len(b))}
}
