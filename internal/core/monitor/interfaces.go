package monitor

import (
	"cmp"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/host"
)

func (i InterfaceSettings) isOnHost() bool { return i.Local.Subnet.IsValid() }

// watchCarriers has the host's news of its interfaces followed, unless all of the node's are simulated.
func (m *Monitor) watchCarriers() {
	if !slices.ContainsFunc(m.settings.Interfaces, InterfaceSettings.isOnHost) {
		return
	}
	if m.stopCarriers == nil {
		m.stopCarriers = host.Watch(func() (err error) {
			m.do(func() { err = m.checkCarriers() })
			return err
		})
	}
	// The watch repeats only its own looks, and knows nothing of a new interface.
	if m.checkCarriers() != nil {
		m.after(new(sched.Timer), host.RetryPeriod, m.watchCarriers)
	}
}

// checkCarriers fails if the host's interfaces cannot be read, as when no descriptor is free.
func (m *Monitor) checkCarriers() error {
	addresses, err := host.Addresses()
	if err != nil {
		return err
	}
	for _, i := range m.settings.Interfaces {
		if i.isOnHost() {
			m.setCarrier(i.Local, i.carrierFault(addresses))
		}
	}
	return nil
}

func (i InterfaceSettings) carrierFault(addresses []host.Address) error {
	addr := i.Local.NID.Addr()
	at := slices.IndexFunc(addresses, func(a host.Address) bool { return a.Has(addr) })
	switch {
	case at < 0:
		return fmt.Errorf("%s has lost the address %v", i.Name, addr)
	case !addresses[at].Up:
		return fmt.Errorf("the link of %s is down", addresses[at].Interface)
	}
	return nil
}

func (m *Monitor) setCarrier(local *netstate.Local, down error) {
	local.CarrierDown.Store(down)
	m.interfaceChanged(local)
	if driver, ok := local.Host.(*engine.LocalNI).Driver.(linkWatcher); ok {
		driver.LinkChanged(down)
	}
}

// linkWatcher is a driver that must hear of changes to the host's interfaces.
type linkWatcher interface{ LinkChanged(down error) }

// interfaceChanged moves traffic off an interface that has failed, or lets it return, and tells the peers.
func (m *Monitor) interfaceChanged(local *netstate.Local) {
	down := local.Down()
	if m.down[local] == (down != nil) || m.Engine.Topology().Local(local.NID) != local {
		return
	}
	m.down[local] = down != nil
	if down != nil {
		m.log.Warn("interface down", zap.Stringer("ni", local.NID), zap.Error(down))
	} else {
		m.log.Info("interface up", zap.Stringer("ni", local.NID))
	}
	for _, l := range m.linksFrom(local) {
		if down == nil {
			m.revive(l)
		} else if l.Status().Failure == nil {
			m.Engine.Abandon(l, down)
		}
	}
	m.describeSelf()
}

func (m *Monitor) linksFrom(local *netstate.Local) (links []*netstate.Link) {
	for r := range m.Engine.Peers.Entries() {
		if l := r.State.LinkFrom(local); l != nil {
			links = append(links, l)
		}
	}
	slices.SortFunc(links, compareLinks)
	return links
}

// compareLinks gives the work on many links an order, so that a simulated run repeats.
func compareLinks(a, b *netstate.Link) int {
	return cmp.Or(a.Remote.NID.Compare(b.Remote.NID), a.Local.NID.Compare(b.Local.NID))
}
