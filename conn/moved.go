package conn

import (
	"errors"
	"net/netip"

	"github.com/lnetd/lnetd/rdma"
)

// errAddressMoved is the cause of failures that follow when the local address moves to another device or port, as in a bond's failover.
var errAddressMoved = errors.New("the address has moved to another RDMA device or port")

// CheckAddresses ends each listener whose address has moved, and the connections that were made from it. It never blocks.
// Call it after a change to the host's interfaces: the CM reports a move only if a bond's hardware address changes with it.
func (m *Manager) CheckAddresses() {
	m.loop.Post(func() {
		for _, l := range oldestFirst(m.listeners) {
			if l.hasMoved() {
				l.moved()
			}
		}
	})
}

// hasMoved reports false if it cannot tell, as while the address is on no device.
func (l *listener) hasMoved() bool {
	if l.device == nil {
		return false
	}
	now, err := l.manager.locate(l.addr.Addr())
	if err != nil || now.Device == (rdma.DeviceKey{}) {
		return false
	}
	return now.Device != l.device.key || now.Port != l.port
}

// locate finds the device that has an address now.
func (m *Manager) locate(addr netip.Addr) (rdma.Binding, error) {
	id, err := m.fabric.NewID(m.lastToken.Add(1))
	if err != nil {
		return rdma.Binding{}, err
	}
	m.live.Add(1) // safe against Close: the caller's listener still counts
	defer m.reaper.Post(func() {
		m.report(id.Destroy())
		m.live.Done()
	})
	if err := id.Bind(netip.AddrPortFrom(addr, 0), false); err != nil {
		return rdma.Binding{}, err
	}
	return id.Binding()
}

func (l *listener) moved() {
	l.end(errAddressMoved)
	for _, c := range oldestFirst(l.manager.conns) {
		if c.device == l.device && c.local.Addr() == l.addr.Addr() {
			c.Fail(errAddressMoved)
		}
	}
}
