package lnetctl

import (
	"context"
	"errors"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/nid"
)

// peerPages passes peers to visit, a few at a time. visit may change the list that it gets.
type peerPages func(visit func([]lnet.PeerInfo)) error

// peerTable reads the daemon's peers a page at a time.
type peerTable struct {
	*cmdline.App
	// byNID is the whole table, if the daemon is of a release that has no pages.
	byNID map[nid.NID]*lnet.PeerInfo
}

func (a *app) peerTable() *peerTable { return &peerTable{App: a.App} }

// primaries lists the primary NIDs of all peers, in order.
func (t *peerTable) primaries(ctx context.Context) ([]nid.NID, error) {
	primaries, err := cmdline.AskAll(ctx, t.App, control.Primaries, struct{}{})
	if errors.Is(err, control.ErrUnknownRoute) {
		return t.readWhole(ctx)
	}
	return primaries, err
}

func (t *peerTable) readWhole(ctx context.Context) (primaries []nid.NID, err error) {
	peers, err := cmdline.Ask(ctx, t.App, control.Peers, struct{}{})
	t.byNID = map[nid.NID]*lnet.PeerInfo{}
	for i, p := range peers {
		primaries = append(primaries, p.Primary)
		for _, ni := range p.NIs {
			t.byNID[ni.NID] = &peers[i]
		}
	}
	return primaries, err
}

// find returns the peer of each NID that has one. It takes up to a page of them.
func (t *peerTable) find(ctx context.Context, nids []nid.NID) (peers []lnet.PeerInfo, err error) {
	if t.byNID == nil {
		peers, err = cmdline.AskAll(ctx, t.App, control.FindPeers, nids)
		if !errors.Is(err, control.ErrUnknownRoute) {
			return peers, err
		}
		_, err = t.readWhole(ctx)
	}
	for _, id := range nids {
		if p := t.byNID[id]; p != nil {
			peers = append(peers, *p)
		}
	}
	return peers, err
}

// primariesOf lists, in order, the primary NIDs of the peers that have any of nids. With no nids it lists all.
func (t *peerTable) primariesOf(ctx context.Context, nids []nid.NID) (primaries []nid.NID, err error) {
	if len(nids) == 0 {
		return t.primaries(ctx)
	}
	for page := range slices.Chunk(nids, control.PageSize) {
		peers, err := t.find(ctx, page)
		if err != nil {
			return nil, err
		}
		for _, p := range peers {
			primaries = append(primaries, p.Primary)
		}
	}
	slices.SortFunc(primaries, nid.NID.Compare)
	return slices.Compact(primaries), nil
}

// pages reads the peers with these primary NIDs. A peer that is deleted meanwhile is left out,
// and a peer that has taken over several of the NIDs is given once.
func (t *peerTable) pages(ctx context.Context, primaries []nid.NID) peerPages {
	return func(visit func([]lnet.PeerInfo)) error {
		seen := make(map[nid.NID]bool, len(primaries))
		for page := range slices.Chunk(primaries, control.PageSize) {
			peers, err := t.find(ctx, page)
			if err != nil {
				return err
			}
			visit(slices.DeleteFunc(peers, func(p lnet.PeerInfo) bool {
				repeated := seen[p.Primary]
				seen[p.Primary] = true
				return repeated
			}))
		}
		return nil
	}
}
