package lnetctl

import (
	"context"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

func (a *app) peerCommand() *cobra.Command {
	return cmdline.Group("peer", "The peer table",
		a.peerEditCommand("add", "Configure a peer, or add NIDs to one", config.Add),
		a.peerEditCommand("del", "Delete a peer, or only the NIDs named with --nid", config.Delete),
		a.peerShowCommand(), a.peerListCommand(), a.peerSetCommand())
}

func (a *app) peerEditCommand(name, short string, verb config.Verb) *cobra.Command {
	var (
		peer       config.Peer
		primary    string
		nids       []string
		singleRail bool
	)
	cmd := cmdline.Action(name+" --prim_nid NID [--nid NIDS]", short, func(ctx context.Context) (err error) {
		if primary == "" {
			return cmdline.Usagef("name the peer with --prim_nid")
		}
		if peer.NIDs, err = a.ResolveRanges(ctx, nids...); err != nil {
			return err
		}
		primaries, err := a.ResolveRanges(ctx, primary)
		if err != nil {
			return err
		}
		if len(primaries) != 1 {
			return cmdline.Usagef("--prim_nid takes one NID, and %q has %d", primary, len(primaries))
		}
		peer.Primary = primaries[0]
		if singleRail {
			peer.MultiRail = new(false)
		}
		return a.change(ctx, verb, &config.Document{Peers: []config.Peer{peer}})
	})
	flags := cmd.Flags()
	flags.StringVarP(&primary, "prim_nid", "k", "", "the peer's primary `NID`")
	flags.StringArrayVarP(&nids, "nid", "n", nil, "its other `NIDS`: a list of NIDs and ranges")
	if verb == config.Add {
		flags.BoolVarP(&singleRail, "non_mr", "m", false, "the peer is not Multi-Rail")
		flags.BoolP("lock_prim", "l", false, "ignored, since a configured peer always keeps its primary NID")
	} else {
		flags.BoolP("force", "f", false, "ignored, since no peer needs force")
	}
	return cmd
}

func (a *app) peerListCommand() *cobra.Command {
	return cmdline.Action("list", "List the peers' primary NIDs", func(ctx context.Context) error {
		primaries, err := a.primaries(ctx)
		if err != nil {
			return err
		}
		section := longList{indentation: a.layout().or(wide), key: "peer list"}
		for _, id := range primaries {
			cmdline.Present(a.App, section.next(scalar("nid", id)), nidLine{id})
		}
		return nil
	})
}

func (a *app) peerSetCommand() *cobra.Command {
	var health healthFlags
	cmd := cmdline.Action("set --nid NIDS|--all --health VALUE", "Set the health of peers' NIDs", func(ctx context.Context) error {
		known, err := a.peerNIDs(ctx, health.nids, func(lnet.PeerNIInfo) bool { return true })
		if err != nil {
			return err
		}
		nids, err := health.pick(known, "peer")
		if err != nil {
			return err
		}
		return a.setHealth(ctx, nids, health.value)
	})
	health.register(cmd)
	unsupported(cmd, "state", "s", true, "it sets a kernel's private flags")
	cmd.MarkFlagsOneRequired("nid", "all")
	cmd.MarkFlagsOneRequired("health")
	return cmd
}

// peerNIDs lists the wanted NIDs of the peers that have a NID in ranges. With no ranges it looks at all peers.
func (a *app) peerNIDs(ctx context.Context, ranges []string, wanted func(lnet.PeerNIInfo) bool) (nids []nid.NID, err error) {
	named, err := cmdline.ExpandRanges(ranges...)
	if err != nil {
		return nil, err
	}
	primaries, err := a.primaries(ctx, named...)
	if err != nil {
		return nil, err
	}
	err = a.peersWith(ctx, primaries)(func(page []lnet.PeerInfo) {
		for _, p := range page {
			for _, ni := range p.NIs {
				if wanted(ni) {
					nids = append(nids, ni.NID)
				}
			}
		}
	})
	return nids, err
}

func (a *app) peerShowCommand() *cobra.Command {
	var texts []string
	cmd := cmdline.ShowCommand("Describe the peers", func(cmd *cobra.Command, level int) error {
		only, err := a.ResolveRanges(cmd.Context(), texts...)
		if err != nil {
			return err
		}
		return a.showPeers(cmd.Context(), level, only)
	})
	cmd.Flags().StringArrayVarP(&texts, "nid", "n", nil, "show only the peers with these `NIDS`")
	return cmd
}

func (a *app) showPeers(ctx context.Context, level int, only []nid.NID) error {
	primaries, err := a.primaries(ctx, only...)
	if err != nil {
		return err
	}
	if len(primaries) == 0 && len(only) > 0 {
		return notFound("peer", only[0])
	}
	eachPage := a.peersWith(ctx, primaries)
	if a.JSON {
		return eachPage(func(page []lnet.PeerInfo) { cmdline.PrintJSON(a.App, page...) })
	}
	d, err := a.describe(ctx)
	if err != nil {
		return err
	}
	section := newPeerLayout(a.layout(), &d.Config, level, level >= levelState)
	return eachPage(func(page []lnet.PeerInfo) { a.emit(section.next(page)) })
}
