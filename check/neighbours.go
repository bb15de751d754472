package check

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/host"
)

// confirmPeriod is how long a connect goes unanswered before ARP is asked whether the host is still there.
const confirmPeriod = 300 * time.Millisecond

// surveyTime is how long a second host gets to answer for an address, and a packet to cross this host's firewall.
const surveyTime = 100 * time.Millisecond

// surveyLocked asks who has the addresses on a test's first hop, and whether this host's firewall admits that hop.
func (r *run) surveyLocked(t *test) {
	from := t.from.Addr()
	if !r.local.hasAddress(t.from) || from.IsLoopback() || r.local.OnePing {
		return
	}
	if r.arp == nil {
		r.arp = host.NewARPSurvey()
	}
	if r.firewall == nil {
		r.firewall = host.NewFirewallSurvey(r.local.acceptPort())
	}
	askedOwn, askedHop := r.arp.AskForOwn(from), r.arp.Ask(from, t.hop.Addr())
	askedFirewall := r.local.dialsOverTCP(t.from, t.hop) && r.firewall.Ask(from, t.hop.Addr())
	if askedOwn || askedHop || askedFirewall {
		r.running.Go(func() { time.Sleep(surveyTime) })
	}
}

// watch looks after the tests that hang, until done is closed. It cancels them once no verdict depends on them.
func (r *run) watch(done <-chan struct{}, cancel context.CancelFunc) {
	asked := map[netip.Addr]bool{}
	ticker := time.NewTicker(confirmPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		r.confirmNeighbours(asked)
		if r.isSettled() {
			cancel()
		}
	}
}

// confirmNeighbours keeps a host that has just been switched off from passing for one that filters.
func (r *run) confirmNeighbours(asked map[netip.Addr]bool) {
	table := sync.OnceValue(host.Neighbours)
	for _, addr := range r.connecting() {
		if asked[addr] || r.timeLeft() < confirmPeriod { // no answer yet would count as none
			continue
		}
		asked[addr] = true
		if !table()[addr].AnsweredWithin(time.Since(r.began)) {
			table()[addr].Confirm()
		}
	}
}

// connecting lists the neighbours that have not yet answered a connect from an address of this host.
func (r *run) connecting() (addrs []netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.tests {
		if !t.ended && t.result.Stage == StageConnect && r.local.hasAddress(t.from) {
			addrs = append(addrs, t.hop.Addr())
		}
	}
	return addrs
}
