package activity

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

func messagesOf(m kernel.Messages) *Traffic {
	return &Traffic{Sent: flowOf(m.Sent, 0), Received: flowOf(m.Received, 0), Dropped: flowOf(m.Dropped, 0), BytesUnknown: true}
}

// OfKernel samples the kernel's LNet, and a client's targets. What needs CAP_SYS_ADMIN is left out without it.
func OfKernel(h kernel.Host) (Sample, error) {
	l, err := h.Load()
	if err != nil {
		return Sample{}, err
	}
	s := Sample{
		Time: time.Now(), Stack: "kernel", Routed: flowOf(l.Routed, l.RoutedBytes), Errors: float64(l.Errors), Active: l.Active, Pools: l.Pools,
		Traffic: Traffic{Sent: flowOf(l.Sent, l.SentBytes), Received: flowOf(l.Received, l.ReceivedBytes), Dropped: flowOf(l.Dropped, l.DroppedBytes)},
	}
	sockets := sumSockets(host.Sockets(h.AcceptPort()), s.Time)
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

func kernelInterfaces(h kernel.Host, nis []kernel.NI, sockets map[netip.Addr]socketSum) (interfaces []InterfaceSample) {
	addresses, _ := host.Addresses() // without them an interface has no device
	for place, ni := range nis {
		if ni.NID == nid.Loopback() {
			continue
		}
		i := InterfaceSample{NID: ni.NID, Up: ni.Down == "", Health: Unknown, Credits: ni.Credits}
		if health, err := h.LocalHealth(ni.NID); err == nil {
			i.Health = health
		}
		if m, err := h.LocalMessages(place); err == nil {
			i.Traffic = messagesOf(m)
		}
		if a, err := host.Choose(addresses, "", ni.NID.Addr()); err == nil {
			i.Device, i.LinkUp, i.Up = a.Interface, a.Up, i.Up && a.Up
		}
		var packets, lost uint64
		if kind := ni.NID.Net().Type; kind == nid.TCP {
			packets, lost = sockets[ni.NID.Addr()].segments, sockets[ni.NID.Addr()].retransmits
		} else if kind == nid.O2IB && i.Device != "" {
			packets, lost = host.AdapterGaps(h.Files, i.Device)
		}
		i.Packets, i.Lost = float64(packets), float64(lost)
		interfaces = append(interfaces, i)
	}
	return interfaces
}

func kernelPeers(h kernel.Host, sockets map[netip.Addr]socketSum) (peers []Peer, err error) {
	listed, err := h.Peers()
	if err != nil {
		return nil, err
	}
	details, err := peerDetails(h, listed)
	peers = make([]Peer, 0, len(listed))
	for _, l := range listed {
		p := Peer{NID: l.NID, Down: l.Down, Health: Unknown, Credits: l.Credits, QueuedBytes: l.QueuedBytes}
		if ni, isKnown := details[l.NID]; isKnown {
			p.Health, p.Traffic, p.Failures = ni.Health, messagesOf(ni.Messages), float64(ni.Failures)
		}
		if sum := sockets[l.NID.Addr()]; l.NID.Net().Type == nid.TCP {
			p.RTT, p.Segments, p.Retransmits, p.Stall = sum.rtt, float64(sum.segments), float64(sum.retransmits), sum.stall
		}
		peers = append(peers, p)
	}
	return peers, err
}

// peerDetails asks for a few hundred at a time, so that no request looks like a kernel that hangs.
func peerDetails(h kernel.Host, listed []kernel.Peer) (map[nid.NID]kernel.PeerNI, error) {
	const batch = 256
	details := make(map[nid.NID]kernel.PeerNI, len(listed))
	for some := range slices.Chunk(listed, batch) {
		var ids []nid.NID
		for _, p := range some {
			if _, isKnown := details[p.NID]; !isKnown {
				ids = append(ids, p.NID)
			}
		}
		nis, err := h.Peer(ids...)
		if errors.Is(err, kernel.ErrWedged) {
			return nil, err
		}
		for _, ni := range nis {
			details[ni.NID] = ni
		}
	}
	return details, nil
}
