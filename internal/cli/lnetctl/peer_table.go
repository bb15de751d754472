package lnetctl

import (
	"context"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/nid"
)

// peerPages passes peers to visit, a few at a time. visit may change the list that it gets.
type peerPages func(visit func([]lnet.PeerInfo)) error

// primaries lists the primary NIDs of all peers, in order.
func (a *app) primaries(ctx context.Context) ([]nid.NID, error) {
	return cmdline.AskAll(ctx, a.App, control.Primaries, struct{}{})
}

// primariesOf lists, in order, the primary NIDs of the peers that have any of nids. With no nids it lists all.
func (a *app) primariesOf(ctx context.Context, nids []nid.NID) (primaries []nid.NID, err error) {
	if len(nids) == 0 {
		return a.primaries(ctx)
	}
	for page := range slices.Chunk(nids, control.PageSize) {
		peers, err := cmdline.AskAll(ctx, a.App, control.FindPeers, page)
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
func (a *app) pages(ctx context.Context, primaries []nid.NID) peerPages {
	return func(visit func([]lnet.PeerInfo)) error {
		seen := make(map[nid.NID]bool, len(primaries))
		for page := range slices.Chunk(primaries, control.PageSize) {
			peers, err := cmdline.AskAll(ctx, a.App, control.FindPeers, page)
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
