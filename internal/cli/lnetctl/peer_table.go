package lnetctl

import (
	"context"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/nid"
)

// peerWalk passes peers to visit a page at a time, so that no command holds the whole table, or makes a write for each peer.
type peerWalk func(visit func(page []lnet.PeerInfo)) error

// primaries lists, in order, the primary NIDs of the peers that have any of nids. With no nids it lists all.
func (a *app) primaries(ctx context.Context, nids ...nid.NID) (primaries []nid.NID, err error) {
	if len(nids) == 0 {
		return cmdline.AskAll(ctx, a.App, control.Primaries, struct{}{})
	}
	err = a.peersWith(ctx, nids)(func(page []lnet.PeerInfo) {
		for _, p := range page {
			primaries = append(primaries, p.Primary)
		}
	})
	slices.SortFunc(primaries, nid.NID.Compare)
	return primaries, err
}

// peersWith reads the peers that have these NIDs, a page at a time. A peer that is
// deleted meanwhile is left out, and a peer that has several of the NIDs is given once.
func (a *app) peersWith(ctx context.Context, nids []nid.NID) peerWalk {
	return func(visit func([]lnet.PeerInfo)) error {
		seen := make(map[nid.NID]bool, len(nids))
		for page := range slices.Chunk(nids, control.PageSize) {
			peers, err := cmdline.AskAll(ctx, a.App, control.FindPeers, page)
			if err != nil {
				return err
			}
			visit(slices.DeleteFunc(peers, func(p lnet.PeerInfo) bool {
				isRepeat := seen[p.Primary]
				seen[p.Primary] = true
				return isRepeat
			}))
		}
		return nil
	}
}
