package check

import (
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
	from := t.way.From.NID.Addr()
	if _, isOurs := r.local.addressOf(from); !isOurs || from.IsLoopback() || r.local.OnePing {
		return
	}
	if r.arp == nil {
		r.arp = host.NewARPSurvey()
	}
	if r.firewall == nil {
		r.firewall = host.NewFirewallSurvey(r.local.acceptPort())
	}
	askedOwn, askedHop := r.arp.AskForOwn(from), r.arp.Ask(from, t.hop.Addr())
	askedFirewall := r.local.dialsOverTCP(t.way.From.NID, t.hop) && r.firewall.Ask(from, t.hop.Addr())
	if askedOwn || askedHop || askedFirewall {
		r.running.Go(func() { time.Sleep(surveyTime) })
	}
}

// watch looks after the tests that hang, until done is closed.
func (r *run) watch(done <-chan struct{}) {
	asked, settle := map[netip.Addr]bool{}, sync.OnceFunc(func() { close(r.settled) })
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
			settle()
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
		if _, isOurs := r.local.addressOf(from); isOurs {
			addrs = append(addrs, hops...)
		}
	}
	return addrs
}
