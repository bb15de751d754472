package check

import (
	"net/netip"
	"time"

	"github.com/lnetd/lnetd/internal/host"
)

// confirmPeriod is how long a connect goes unanswered before ARP is asked whether the host is still there.
const confirmPeriod = 300 * time.Millisecond

// confirmNeighbours keeps a host that has just been switched off from passing for one that filters. It returns once done is closed.
func (r *run) confirmNeighbours(done <-chan struct{}) {
	asked := map[netip.Addr]bool{}
	ticker := time.NewTicker(confirmPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		var table map[netip.Addr]host.Neighbour
		for _, addr := range r.connecting() {
			if asked[addr] || r.timeLeft() < confirmPeriod { // no answer yet would count as none
				continue
			}
			if table == nil {
				table = host.Neighbours()
			}
			asked[addr] = true
			if !table[addr].AnsweredWithin(time.Since(r.began)) {
				table[addr].Confirm()
			}
		}
	}
}

// connecting lists the neighbours that have not yet answered a connect from an address of this host.
func (r *run) connecting() (addrs []netip.Addr) {
	bySource := map[netip.Addr][]netip.Addr{}
	r.locked(func() {
		for _, p := range r.peers {
			for _, t := range p.tests {
				if from := t.way.From.NID.Addr(); !t.ended && t.result.Stage == StageConnect {
					bySource[from] = append(bySource[from], t.hop.Addr())
				}
			}
		}
	})
	for from, hops := range bySource {
		if _, err := host.Find("", from); err == nil {
			addrs = append(addrs, hops...)
		}
	}
	return addrs
}
