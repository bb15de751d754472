package o2ib

import (
	"fmt"
	"slices"

	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/rdma"
)

// KeyMode is how a peer is given write access to a sink. No mode grants remote reads.
type KeyMode uint8

const (
	// KeysAuto is KeysWindow, or KeysRegister on devices without windows and on
	// Soft-RoCE, where they fail under packet loss. Small sinks are filled by a copy.
	KeysAuto KeyMode = iota
	// KeysWindow binds a memory window for each transfer.
	KeysWindow
	// KeysRegister registers the sink for each transfer. On Omni-Path and Broadcom's adapters,
	// where that is slow, it fills the sink by a copy from a buffer of the connection's own.
	KeysRegister
	// KeysLasting gives out a key to the whole region that stays valid, for every
	// peer. It is the fastest, and only for fabrics on which all nodes are trusted.
	KeysLasting
)

var keyModeNames = [...]string{"auto", "window", "register", "lasting"}

func (k KeyMode) String() string {
	if int(k) >= len(keyModeNames) {
		return fmt.Sprintf("KeyMode(%d)", uint8(k))
	}
	return keyModeNames[k]
}

// MarshalText implements [encoding.TextMarshaler].
func (k KeyMode) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (k *KeyMode) UnmarshalText(text []byte) error {
	i := slices.Index(keyModeNames[:], string(text))
	if i < 0 {
		return fmt.Errorf("unknown key mode %q: choose auto, window, register or lasting", text)
	}
	*k = KeyMode(i)
	return nil
}

// regionAccess is the one set of rights with which regions are registered, as source and as sink.
func (k KeyMode) regionAccess() rdma.Access {
	switch k { //nolint:exhaustive // the other modes never expose a region's own registration
	case KeysWindow:
		return rdma.LocalWrite | rdma.WindowBind
	case KeysLasting:
		return rdma.LocalWrite | rdma.RemoteWrite
	default:
		return rdma.LocalWrite
	}
}

// memory is a transfer's data as the device sees it.
type memory struct {
	mr      rdma.MR
	owned   bool           // mr ends with the transfer
	held    *pinned.Region // the pooled region that mr belongs to
	window  rdma.Window    // if the sink is exposed through one
	slot    []byte         // if the data is copied, through the bounce buffer, a staging buffer or one of the shard's
	source  *sendBuffer    // the shard's
	staging *stagingBuffer
	addr    uint64
	rkey    uint32
}

// keyring holds a connection's means of exposing sinks.
type keyring struct {
	bounce  bounceBuffer
	staging stagingPool
}

// sourceCopyLimit is the largest payload in ordinary memory that is copied, and not registered. A copy of it takes under a microsecond.
const sourceCopyLimit = 16 << 10

// sourceLocked makes data readable by the device.
func (c *connection) sourceLocked(data []byte) (memory, error) {
	region := c.driver.config.Regions.Find(data)
	if err := c.mayPinLocked(region); err != nil {
		return memory{}, err
	}
	if region == nil && len(data) <= sourceCopyLimit {
		if b, _, err := c.shard.sources.get(); err == nil {
			return memory{mr: rdma.MR{LKey: b.lkey}, source: b, slot: b.bytes[:copy(b.bytes, data)]}, nil
		}
	}
	if region == nil {
		m, err := c.registerLocked(data, 0)
		copy(m.slot, data)
		return m, err
	}
	if m, ok := c.registerPartLocked(region, data, 0); ok {
		copy(m.slot, data)
		return m, nil
	}
	return c.device.registerRegion(region)
}

// registerLocked pins b for one transfer, or else stages it.
func (c *connection) registerLocked(b []byte, access rdma.Access) (m memory, err error) {
	dev := c.device
	if dev.quirks.SlowKeys {
		return c.stageLocked(len(b), access)
	}
	err = dev.pin(func() (err error) {
		m.mr, err = dev.Register(b, access)
		return err
	})
	m.owned = err == nil
	m.addr, m.rkey = rdma.Addr(b), m.mr.RKey
	return m, err
}

// registerRegion finds or makes a region's own registration.
func (dev *device) registerRegion(region *pinned.Region) (m memory, err error) {
	if region.Pooled() {
		region.Hold()
		m.held = region
	}
	err = dev.pin(func() (err error) {
		m.mr, err = region.Register(dev.Device, dev.keys.regionAccess())
		return err
	})
	if err != nil {
		m.releaseRegion()
	}
	return m, err
}

func (m *memory) releaseRegion() {
	if m.held != nil {
		m.held.Release()
		m.held = nil
	}
}

// exposeLocked makes sink writable by the peer.
func (c *connection) exposeLocked(sink []byte) (m memory, err error) {
	dev := c.device
	if dev.bounces && len(sink) <= bounceSlotSize {
		m.slot = c.keys.takeSlot(dev, int(c.limits.Depth))
		if m.slot != nil {
			m.addr, m.rkey = rdma.Addr(m.slot), c.keys.bounce.window.Key
			return m, nil
		}
	}
	region := c.driver.config.Regions.Find(sink)
	if err := c.mayPinLocked(region); err != nil {
		return m, err
	}
	if region == nil || dev.keys == KeysRegister {
		return c.registerLocked(sink, rdma.LocalWrite|rdma.RemoteWrite)
	}
	if part, ok := c.registerPartLocked(region, sink, rdma.LocalWrite|rdma.RemoteWrite); ok {
		return part, nil
	}
	m, err = dev.registerRegion(region)
	m.addr, m.rkey = rdma.Addr(sink), m.mr.RKey
	if err != nil || dev.keys != KeysWindow {
		return m, err
	}
	if m.window, err = c.shard.windows.get(); err != nil { // a device has only so many
		m.releaseRegion()
		return c.registerLocked(sink, rdma.LocalWrite|rdma.RemoteWrite)
	}
	m.rkey = m.window.Key
	return m, nil
}

// releaseLocked ends a transfer's hold on its memory. A window is not bound by now.
func (c *connection) releaseLocked(m *memory) (err error) {
	switch {
	case m.owned:
		err = c.device.Deregister(m.mr)
	case m.window != rdma.Window{}:
		c.shard.windows.put(m.window)
	case m.source != nil:
		c.shard.sources.put(m.source)
	case m.staging != nil:
		c.putStagingLocked(m.staging)
	case m.slot != nil:
		c.keys.bounce.slots = append(c.keys.bounce.slots, m.slot)
	}
	if m.owned || m.held != nil {
		m.releaseRegion()
		c.driver.starved.wakeNext()
	}
	*m = memory{}
	return err
}
