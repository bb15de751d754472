package activity

import (
	"errors"
	"maps"
	"time"

	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

// tolerance is the share by which the probes' bytes may differ from the kernel's totals. A probe fires just before the kernel counts.
const tolerance = 0.01

var (
	errNotYetProven = errors.New("the probes wait for traffic to check themselves against")
	errDisagrees    = errors.New("the probes' sums differ from the kernel's totals; they know Lustre 2.15 to 2.17")
)

// Meter samples the kernel with the probes' figures. It keeps the probes attached from its first sample until it is closed.
//
// The figures count only for an interval in which the bytes of the known peers match the kernel's totals.
// If the probes misread the kernel's layout, they see other NIDs or other lengths, and the sums differ.
type Meter struct {
	Host kernel.Host

	probes       kernel.Probes
	attachErr    error
	timeouts     string // when the probes were attached
	last         *reading
	proven       tally // which is empty until an interval with traffic has agreed
	hasDisagreed bool  // since last
}

// tally has the nets apart, since their sums must not fall when the kernel forgets a peer.
type tally struct {
	peers map[nid.NID]kernel.Probed
	nets  map[nid.Net]kernel.Probed
}

// reading has the kernel's totals from just before and just after the probes' counts.
type reading struct {
	before, after kernel.Counters
	counts        map[nid.NID]kernel.Probed
}

// Sample has the reason in [Sample.Unprobed] if it lacks the probes' figures.
func (m *Meter) Sample() (Sample, error) {
	now, probeErr := m.read() // first, so that the sample has every peer that they have seen
	s, err := OfKernel(m.Host)
	if err != nil {
		return s, errors.Join(err, m.Close())
	}
	if probeErr == nil && now != nil {
		probeErr = m.prove(now, s.Peers)
	}
	if probeErr != nil {
		s.Unprobed = probeErr.Error()
	} else if now != nil {
		s.addProbed(m.proven)
	}
	return s, nil
}

// read returns nothing on a host that has no probes.
func (m *Meter) read() (*reading, error) {
	if m.Host.AttachProbes == nil || !m.Host.HasLNet() {
		return nil, nil
	}
	if timeouts := m.Host.Timeouts(); timeouts != m.timeouts { // the probes time a send by its deadline
		if err := m.Close(); err != nil {
			return nil, err
		}
		m.timeouts = timeouts
	}
	if m.probes == nil && m.attachErr == nil {
		m.probes, m.attachErr = m.Host.AttachProbes()
	}
	if m.attachErr != nil {
		return nil, m.attachErr
	}
	before, beforeErr := m.Host.Counters()
	counts, err := m.probes.Read()
	after, afterErr := m.Host.Counters()
	return &reading{before, after, counts}, errors.Join(beforeErr, err, afterErr)
}

// prove adds the interval since the last reading to the proven counts, if it agrees with the kernel.
func (m *Meter) prove(now *reading, peers []Peer) error {
	last := m.last
	if last == nil {
		m.last = now
		return errNotYetProven
	}
	sum := kernel.Probed{}.Grown(last.counts[nid.Loopback()], now.counts[nid.Loopback()])
	grown := tally{make(map[nid.NID]kernel.Probed, len(peers)), map[nid.Net]kernel.Probed{}}
	maps.Copy(grown.nets, m.proven.nets)
	for _, p := range peers {
		was, is := last.counts[p.NID], now.counts[p.NID]
		sum = sum.Grown(was, is)
		grown.peers[p.NID] = m.proven.peers[p.NID].Grown(was, is)
		grown.nets[p.NID.Net()] = grown.nets[p.NID.Net()].Grown(was, is)
	}
	if !now.agrees(last, sum) {
		return m.disagree(now)
	}
	m.last, m.hasDisagreed = now, false
	if m.proven.peers == nil && sum.SentBytes+sum.ReceivedBytes == 0 {
		return errNotYetProven
	}
	m.proven = grown
	return nil
}

// disagree gives an interval a second chance as part of the next, since a message may have ended during a reading.
func (m *Meter) disagree(now *reading) error {
	switch {
	case !m.hasDisagreed:
		m.hasDisagreed = true
	case maps.Equal(now.counts, m.last.counts): // the module has been loaded again, without the probes
		return errors.Join(errDisagrees, m.Close())
	default:
		m.last, m.proven, m.hasDisagreed = now, tally{}, false
	}
	return errDisagrees
}

func (r *reading) agrees(last *reading, sum kernel.Probed) bool {
	isWithin := func(probed uint64, total func(kernel.Counters) uint64) bool {
		least := float64(total(r.before)) - float64(total(last.after))
		most := float64(total(r.after)) - float64(total(last.before))
		return float64(probed) >= least*(1-tolerance) && float64(probed) <= most*(1+tolerance)
	}
	return isWithin(sum.SentBytes, func(c kernel.Counters) uint64 { return c.SentBytes + c.RoutedBytes }) &&
		isWithin(sum.ReceivedBytes, func(c kernel.Counters) uint64 { return c.ReceivedBytes })
}

// Close detaches the probes. A later sample attaches them again.
func (m *Meter) Close() error {
	probes := m.probes
	*m = Meter{Host: m.Host}
	if probes == nil {
		return nil
	}
	return probes.Close()
}

// addProbed gives an interface bytes too, if it is the only one on its net.
func (s *Sample) addProbed(counts tally) {
	for i := range s.Peers {
		p := &s.Peers[i]
		c := counts.peers[p.NID]
		p.Traffic = withBytes(p.Traffic, c)
		p.Probed = &Probed{Sends: float64(c.Timed), SendSeconds: time.Duration(c.Nanoseconds).Seconds(), Failures: float64(c.Failures)}
	}
	for i, ni := range s.Interfaces {
		if s.OnlyInterface(ni.NID.Net()) == ni.NID {
			s.Interfaces[i].Traffic = withBytes(ni.Traffic, counts.nets[ni.NID.Net()])
		}
	}
}

// withBytes keeps the kernel's own counts of messages, which it does not give for an IPv6 NID.
func withBytes(counted *Traffic, c kernel.Probed) *Traffic {
	t := Traffic{Sent: flowOf(c.Sent, c.SentBytes), Received: flowOf(c.Received+c.Transit, c.ReceivedBytes+c.TransitBytes)}
	if counted != nil {
		t.Sent.Messages, t.Received.Messages, t.Dropped = counted.Sent.Messages, counted.Received.Messages, counted.Dropped
	}
	return &t
}
