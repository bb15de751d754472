package control

import (
	"context"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// apply carries out a change wholly or not at all, by the cheapest way that can.
func (a *Admin) apply(ctx context.Context, change config.Change) (report config.Report, err error) {
	host, err := a.Host()
	if err != nil {
		return report, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	state, before := config.State{Kept: a.kept}, config.State{Kept: a.kept}
	edit := func(c *lnet.Config) error {
		state.Node, before.Node = *c, *c
		report = state.Apply(change, host)
		*c = state.Node
		return report.Err()
	}
	switch peer, alone := change.SolePeer(); {
	case !change.TouchesPeers():
		err = a.node.ChangeSettings(edit)
	case alone:
		err = a.changePeer(peer, &state, edit)
	default:
		_, state.Learned = a.peerConfigs()
		err = a.node.Reconfigure(edit)
	}
	if len(report.Errors) > 0 {
		return report, nil
	}
	if err != nil {
		return report, err
	}
	a.kept = state.Kept
	a.followRoutingLocked(change.Verb, before.Node.Routing, state.Node.Routing)
	for _, p := range state.Forgotten {
		_ = a.node.DeletePeer(p.Primary, p.Others...) // this fails only if discovery has just replaced the peer
	}
	logChanges(ctx, state.Differences(&before, host)...)
	return report, nil
}

// changePeer runs edit on a configuration that has only the peers whose NIDs are
// named, and gives the node the difference. The learned ones go into state.
func (a *Admin) changePeer(named config.Peer, state *config.State, edit func(*lnet.Config) error) error {
	c, seen := a.node.Settings(), map[nid.NID]bool{}
	for _, id := range append([]nid.NID{named.Primary}, named.NIDs...) {
		p, found := a.node.Peer(id)
		if !found || seen[p.Primary] {
			continue
		}
		seen[p.Primary] = true
		if p.Configured {
			c.Peers = append(c.Peers, configOf(p))
		} else {
			state.Learned = append(state.Learned, configOf(p))
		}
	}
	before, existed := withPrimary(c.Peers, named.Primary)
	if err := edit(&c); err != nil {
		return err
	}
	after, exists := withPrimary(c.Peers, named.Primary)
	removed := slices.DeleteFunc(slices.Clone(before.Others), func(id nid.NID) bool { return slices.Contains(after.Others, id) })
	switch {
	case existed && !exists:
		return a.node.DeletePeer(named.Primary)
	case len(removed) > 0:
		return a.node.DeletePeer(named.Primary, removed...)
	case exists:
		return a.node.AddPeer(after)
	}
	return nil
}

func withPrimary(list []lnet.PeerConfig, primary nid.NID) (lnet.PeerConfig, bool) {
	for _, p := range list {
		if p.Primary == primary {
			return p, true
		}
	}
	return lnet.PeerConfig{}, false
}

func (a *Admin) peerConfigs() (configured, learned []lnet.PeerConfig) {
	for p := range a.node.AllPeers() {
		if p.Configured {
			configured = append(configured, configOf(p))
		} else {
			learned = append(learned, configOf(p))
		}
	}
	return configured, learned
}

func configOf(p lnet.PeerInfo) lnet.PeerConfig {
	peer := lnet.PeerConfig{Primary: p.Primary, NonMultiRail: !p.MultiRail}
	for _, ni := range p.NIs[1:] {
		peer.Others = append(peer.Others, ni.NID)
	}
	return peer
}
