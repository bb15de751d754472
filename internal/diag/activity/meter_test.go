package activity_test

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"testing/fstest"
	"time"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

var busyPeer = nid.MustParse("192.0.2.2@o2ib")

// probedKernel lets a test move the kernel's totals and the probes' counts apart.
type probedKernel struct {
	device
	totals   kernel.Counters
	counts   map[nid.NID]kernel.Probed
	attached int
}

func (k *probedKernel) Counters() (kernel.Counters, error)       { return k.totals, nil }
func (k *probedKernel) Read() (map[nid.NID]kernel.Probed, error) { return maps.Clone(k.counts), nil }

func (k *probedKernel) Close() error {
	k.attached--
	return nil
}

func (k *probedKernel) meter() *activity.Meter {
	h := kernelWith("0 0 0 0 0 0 0 0 0 0 0")
	h.Device = k
	h.AttachProbes = func() (kernel.Probes, error) {
		k.attached++
		k.counts = map[nid.NID]kernel.Probed{}
		return k, nil
	}
	return &activity.Meter{Host: h}
}

// interval is what the kernel has sent, and what the probes have seen of it.
type interval struct {
	sent, seen uint64
	to         nid.NID
}

// shown returns the peer's bytes after each interval, or a dash.
func (k *probedKernel) shown(t *testing.T, m *activity.Meter, intervals []interval) (figures string) {
	t.Helper()
	for _, i := range append([]interval{{}}, intervals...) {
		if k.totals.SentBytes += i.sent; i.seen > 0 {
			k.counts[i.to] = k.counts[i.to].Grown(kernel.Probed{}, kernel.Probed{Sent: 1, SentBytes: i.seen})
		}
		s, err := m.Sample()
		testnet.Must(t, err)
		peer := s.PeersByNID()[busyPeer]
		if testnet.Want(t, "a reason for no bytes", s.Unprobed != "", peer.Traffic.BytesUnknown); peer.Traffic.BytesUnknown {
			figures += "- "
		} else {
			figures += fmt.Sprint(peer.Traffic.Sent.Bytes, " ")
		}
	}
	return figures
}

func TestProbesCountOnlyWithProof(t *testing.T) {
	sound, stranger := interval{1000, 1000, busyPeer}, nid.MustParse("203.0.113.1@tcp9")
	for name, c := range map[string]struct {
		intervals []interval
		want      string
	}{
		"they agree":                      {[]interval{sound, {}, sound}, "- 1000 1000 2000 "},
		"no traffic proves nothing":       {[]interval{{}, {}}, "- - - "},
		"loopback is in the totals":       {[]interval{{500, 500, nid.Loopback()}, sound}, "- 0 1000 "},
		"another length":                  {[]interval{{1000, 7, busyPeer}, {1000, 7, busyPeer}, {}}, "- - - - "},
		"another NID":                     {[]interval{{1000, 1000, stranger}, {1000, 1000, stranger}, {}}, "- - - - "},
		"a message ends during a reading": {[]interval{sound, {1000, 1500, busyPeer}, {1000, 500, busyPeer}}, "- 1000 - 3000 "},
		"the module is loaded again":      {[]interval{sound, {sent: 1000}, {sent: 1000}, {}, sound}, "- 1000 - - - 1000 "},
	} {
		k := new(probedKernel)
		m := k.meter()
		testnet.Want(t, name, k.shown(t, m, c.intervals), c.want)
		testnet.Must(t, m.Close())
		testnet.Want(t, name+": attached probes", k.attached, 0)
	}
}

func TestAFrameNeedsProofAtBothEnds(t *testing.T) {
	k := new(probedKernel)
	m := k.meter()
	var samples []*activity.Sample
	for i := range 3 {
		s, err := m.Sample()
		testnet.Must(t, err)
		s.Time = time.Unix(int64(2*i), 0)
		samples = append(samples, &s)
		k.totals.ReceivedBytes += 600
		k.counts[busyPeer] = k.counts[busyPeer].Grown(kernel.Probed{}, kernel.Probed{ReceivedBytes: 600, TransitBytes: 400, Timed: 4, Nanoseconds: 8e6, Failures: 2})
	}
	describe := func(f activity.Frame) string {
		p := f.Busiest[0]
		return fmt.Sprint(p.Traffic.BytesUnknown, p.Traffic.Received.Bytes, f.Interfaces[0].Traffic.Received.Bytes, p.Probed.Latency(), p.Failed())
	}
	testnet.Want(t, "the first frame", describe(activity.Between(samples[0], samples[1], 5)), "true 0 0 0s 0")
	testnet.Want(t, "the second", describe(activity.Between(samples[1], samples[2], 5)), "false 500 500 2ms 1")
}

func TestANewTimeoutStartsTheProbesAfresh(t *testing.T) {
	k := new(probedKernel)
	m, sound := k.meter(), []interval{{1000, 1000, busyPeer}}
	testnet.Want(t, "before", k.shown(t, m, sound), "- 1000 ")
	m.Host.Files.(fstest.MapFS)["sys/module/lnet/parameters/lnet_transaction_timeout"] = &fstest.MapFile{Data: []byte("10")}
	testnet.Want(t, "after", k.shown(t, m, sound), "- 1000 ")
}

func TestCountersNeedNoProbes(t *testing.T) {
	m := new(probedKernel).meter()
	m.Host.AttachProbes = func() (kernel.Probes, error) { return nil, errors.New("no eBPF") }
	s, err := m.Sample()
	testnet.Want(t, "the sample", fmt.Sprint(len(s.Peers), " ", s.Unprobed, " ", err), "3 no eBPF <nil>")
}
