package check

// Blame needs a difference: a part is named alone only if tests with it fail, and like tests without it pass.
// Where two causes look the same, both are given. This file does no I/O.

import (
	"fmt"
	"slices"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// trial is a test as blame sees it: a stretch from near to far, which has passed or failed.
// On the first stretch those are a local NID and a neighbour's, and on the second a gateway and the peer beyond it.
type trial struct {
	kind      trialKind
	near, far nid.NID
}

// trialKind says which trials are alike.
type trialKind struct{ isBeyondGateway, isLarge bool }

// passes maps each NID that has passed a kind of trial to the NID at the other end.
type passes map[passed]nid.NID

type passed struct {
	kind trialKind
	part nid.NID
}

func (p passes) add(t trial) {
	p[passed{t.kind, t.near}], p[passed{t.kind, t.far}] = t.far, t.near
}

// couldBeEitherEnd lists the faults that look the same whichever end of a stretch causes them.
var couldBeEitherEnd = []lnd.Fault{lnd.FaultUnreachable, lnd.FaultNoRoute, lnd.FaultNoAnswer, lnd.FaultFiltered, lnd.FaultNoListener, FaultBulk}

// blame names the suspects of a failed trial.
func (p passes) blame(r *Result, t trial) {
	_, nearWorks := p[passed{t.kind, t.near}]
	witness, farWorks := p[passed{t.kind, t.far}]
	r.Suspects = []nid.NID{t.far}
	switch {
	case r.Stage == StageLocal:
		r.Suspects = []nid.NID{r.Source}
	case !slices.Contains(couldBeEitherEnd, r.Fault) && r.Stage != StagePing: // a lost ping on an open connection could be either end too
	case t.kind.isBeyondGateway:
		blameBeyond(r, t, nearWorks, witness)
	case farWorks && !nearWorks:
		r.Suspects, r.Fault = []nid.NID{t.near}, FaultLocalPort
		r.Cause = fmt.Sprintf("this host's port %v fails where its port %v passes: %s", t.near, witness, r.Cause)
		r.Candidates = []string{"its cable, switch port, VLAN or MTU is wrong", "a routing rule or a firewall treats its address differently"}
		r.Advice = "check that port and its switch port, and see 'lnetd doctor'"
	case farWorks:
		r.Suspects = []nid.NID{t.near, t.far}
		r.Cause = fmt.Sprintf("%v and %v each work with others, but not together: %s", t.near, t.far, r.Cause)
		r.Candidates = []string{"no switch or route joins these two ports", "a firewall blocks just this pair"}
	case !nearWorks:
		r.Suspects = []nid.NID{t.far, t.near}
		r.Candidates = append(slices.Clip(r.Candidates), "the fault is at this host's own port or firewall: no like test has passed from it")
	}
}

// blameBeyond never names a gateway alone for a lost ping: a peer that drops what comes through it looks the same.
func blameBeyond(r *Result, t trial, gatewayWorks bool, witness nid.NID) {
	if !gatewayWorks || witness.IsValid() {
		r.Suspects = []nid.NID{t.near, t.far}
	}
	switch {
	case r.Fault == FaultBulk:
	case witness.IsValid():
		lacksRoute := "the peer has no route through this gateway, and drops what comes that way (drop_asym_route)"
		r.Cause = fmt.Sprintf("the peer answers through %v, and not through %v", witness, t.near)
		r.Candidates = []string{lacksRoute, "the gateway cannot reach this peer"}
		if !gatewayWorks {
			r.Fault, r.Candidates = FaultGateway, []string{"the gateway loses messages on its far side", lacksRoute}
		}
		r.Advice = fmt.Sprintf("run 'lnetd check %v' on the gateway, and 'lnetctl route show' on the peer", t.far)
	case gatewayWorks:
		r.Cause = "the gateway works for other peers, and this one does not answer through it"
		r.Candidates = []string{"the peer is down, or its LNet or link is", "the peer has that address on another net", "the peer has no route back, and drops what comes through a gateway"}
	}
}
