package lnetctl

import (
	"context"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/nid"
)

func (a *app) debugCommand() *cobra.Command {
	var local bool
	recovery := cmdline.Action("recovery --local|--peer", "List the NIDs that are being pinged to regain their health", func(ctx context.Context) error {
		heading, list := "peer NI recovery", a.recoveringPeers
		if local {
			heading, list = "local NI recovery", a.recoveringInterfaces
		}
		nids, err := list(ctx)
		var lines []nidLine
		for _, id := range nids {
			lines = append(lines, nidLine{id})
		}
		cmdline.Present(a.App, classic.render(mapping(heading, numbered("nid-", nids...)...)), lines...)
		return err
	})
	recovery.Flags().BoolVarP(&local, "local", "l", false, "list the node's own")
	recovery.Flags().BoolP("peer", "p", false, "list those of peers")
	recovery.MarkFlagsOneRequired("local", "peer")
	recovery.MarkFlagsMutuallyExclusive("local", "peer")

	var texts []string
	peer := cmdline.Action("peer --nid NIDS", "Show all that is known of a peer", func(ctx context.Context) error {
		only, err := a.ResolveRanges(ctx, texts...)
		if err != nil {
			return err
		}
		return a.showPeers(ctx, levelRules, only)
	})
	peer.Flags().StringArrayVarP(&texts, "nid", "k", nil, "the peer's `NIDS`")
	peer.MarkFlagsOneRequired("nid")
	return cmdline.Group("debug", "The node's inner state", recovery, peer)
}

func (a *app) recoveringInterfaces(ctx context.Context) (nids []nid.NID, err error) {
	d, err := a.describe(ctx)
	for _, i := range d.Interfaces {
		if i.Health.Value < lnet.MaxHealth {
			nids = append(nids, i.NID)
		}
	}
	return nids, err
}

func (a *app) recoveringPeers(ctx context.Context) ([]nid.NID, error) {
	return a.peerNIDs(ctx, nil, func(ni lnet.PeerNIInfo) bool { return ni.Health.Value < lnet.MaxHealth && !ni.Health.NextPing.IsZero() })
}

// nidLine is a line of JSON in a list of NIDs.
type nidLine struct {
	NID nid.NID `json:"nid"`
}
