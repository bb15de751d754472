package activity

import (
	"errors"
	"net/netip"
	"time"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

func messagesOf(m kernel.Messages) *Traffic {
	return &Traffic{flowOf(m.Sent, 0), flowOf(m.Received, 0), flowOf(m.Dropped, 0)}
}

// OfKernel samples the kernel's LNet, and a client's targets. What needs CAP_SYS_ADMIN is left out without it.
func OfKernel(h kernel.Host) (Sample, error) {
	l, err := h.Load()
	if err != nil {
		return Sample{}, err
	}
	s := Sample{
		Time: time.Now(), Stack: "kernel", Routed: flowOf(l.Routed, l.RoutedBytes), Errors: float64(l.Errors), Active: l.Active, Pools: l.Pools,
		Traffic: Traffic{flowOf(l.Sent, l.SentBytes), flowOf(l.Received, l.ReceivedBytes), flowOf(l.Dropped, l.DroppedBytes)},
	}
	sockets := sumSockets(host.Sockets(h.AcceptPort()))
	s.Interfaces = kernelInterfaces(h, l.NIs, sockets)
	for _, r := range l.Routes {
		s.Routes = append(s.Routes, RouteSample{r.Net, r.Gateway, r.Down == ""})
	}
	if s.Targets, err = h.Targets(); err != nil || l.Partial {
		return s, err
	}
	s.Peers, err = kernelPeers(h, sockets)
	return s, err
}

// AddUsers adds a server's clients and jobs. That reads a file for each client of each target.
func (s *Sample) AddUsers(h kernel.Host) error {
	var clientsErr, jobsErr error
	s.Clients, clientsErr = h.Clients()
	s.Jobs, jobsErr = h.Jobs()
	return errors.Join(clientsErr, jobsErr)
}

// sumSockets counts each socket for both its addresses, and keeps the longest round trip.
func sumSockets(sockets []host.Socket) map[netip.Addr]host.Socket {
	sums := map[netip.Addr]host.Socket{}
	for _, s := range sockets {
		for _, addr := range []netip.Addr{s.Local, s.Remote} {
			sum := sums[addr]
			sums[addr] = host.Socket{Segments: sum.Segments + s.Segments, Retransmits: sum.Retransmits + s.Retransmits, MinRTT: max(sum.MinRTT, s.MinRTT)}
		}
	}
	return sums
}

func kernelInterfaces(h kernel.Host, nis []kernel.NILoad, sockets map[netip.Addr]host.Socket) (interfaces []InterfaceSample) {
	addresses, _ := host.Addresses() // without them an interface has no device
	for place, ni := range nis {
		if ni.NID == nid.Loopback() {
			continue
		}
		i := InterfaceSample{NID: ni.NID, Up: ni.Up, Health: Unknown, Credits: ni.Credits}
		if health, err := h.LocalHealth(ni.NID); err == nil {
			i.Health = health
		}
		if m, err := h.LocalMessages(place); err == nil {
			i.Traffic = messagesOf(m)
		}
		if a, err := host.Choose(addresses, "", ni.NID.Addr()); err == nil {
			i.Device, i.Up = a.Interface, i.Up && a.Up
		}
		var packets, lost uint64
		if kind := ni.NID.Net().Type; kind == nid.TCP {
			packets, lost = sockets[ni.NID.Addr()].Segments, sockets[ni.NID.Addr()].Retransmits
		} else if kind == nid.O2IB && i.Device != "" {
			packets, lost = host.AdapterGaps(h.Files, i.Device)
		}
		i.Packets, i.Lost = float64(packets), float64(lost)
		interfaces = append(interfaces, i)
	}
	return interfaces
}

func kernelPeers(h kernel.Host, sockets map[netip.Addr]host.Socket) (peers []Peer, err error) {
	listed, err := h.Peers()
	details := map[nid.NID]kernel.PeerNI{}
	for _, l := range listed {
		if _, isKnown := details[l.NID]; !isKnown {
			nis, _ := h.Peer(l.NID) // one request answers for all NIDs of a node
			for _, ni := range nis {
				details[ni.NID] = ni
			}
		}
		p := Peer{NID: l.NID, Down: l.Down, Health: Unknown, Credits: l.Credits, QueuedBytes: l.QueuedBytes}
		if ni, isKnown := details[l.NID]; isKnown {
			p.Health, p.Traffic, p.Failures = ni.Health, messagesOf(ni.Messages), float64(ni.Failures)
		}
		if sum := sockets[l.NID.Addr()]; l.NID.Net().Type == nid.TCP {
			p.RTT, p.Segments, p.Retransmits = sum.MinRTT, float64(sum.Segments), float64(sum.Retransmits)
		}
		peers = append(peers, p)
	}
	return peers, err
}
