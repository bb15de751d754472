package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/nid"
)

func (a *app) peerCommand() *cobra.Command {
	return group("peer", "The peer table",
		a.peerEditCommand("add", "Configure a peer, or add NIDs to one", control.AddPeer),
		a.peerEditCommand("del", "Delete a peer, or only the NIDs named with --nid", control.DeletePeer),
		a.peerShowCommand(), a.peerListCommand())
}

func (a *app) peerEditCommand(name, short string, route control.Route[lnet.PeerConfig, struct{}]) *cobra.Command {
	var (
		peer lnet.PeerConfig
		nids []string
	)
	cmd := &cobra.Command{Use: name + " --prim_nid NID [--nid NIDS]", Short: short, Args: cobra.NoArgs}
	cmd.Flags().TextVar(&peer.Primary, "prim_nid", nid.NID{}, "the peer's primary `NID`")
	cmd.Flags().StringArrayVar(&nids, "nid", nil, "its other `NIDS`: a list of NIDs and ranges")
	if route == control.AddPeer {
		cmd.Flags().BoolVar(&peer.NonMultiRail, "non_mr", false, "the peer is not Multi-Rail")
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if peer.Others, err = expandRanges(nids...); err != nil {
			return err
		}
		if !peer.Primary.IsValid() {
			if route != control.AddPeer || len(peer.Others) == 0 {
				return usagef("name the peer with --prim_nid")
			}
			peer.Primary = peer.Others[0]
		}
		_, err = ask(cmd.Context(), a, route, peer)
		return err
	}
	return cmd
}

func (a *app) peerListCommand() *cobra.Command {
	type line struct {
		NID nid.NID `json:"nid"`
	}
	return &cobra.Command{Use: "list", Short: "List the peers' primary NIDs", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		peers, err := ask(cmd.Context(), a, control.Peers, struct{}{})
		if err == nil && !a.json {
			a.printf("peer list:\n")
		}
		for _, p := range peers {
			if a.json {
				printJSON(a, line{p.Primary})
			} else {
				a.printf("-     nid: %v\n", p.Primary)
			}
		}
		return err
	}}
}

func (a *app) peerShowCommand() *cobra.Command {
	var only nid.NID
	cmd := showCommand("Describe the peers", func(cmd *cobra.Command, level int) error {
		peers, err := ask(cmd.Context(), a, control.Peers, struct{}{})
		if err != nil {
			return err
		}
		if only.IsValid() {
			peers = slices.DeleteFunc(peers, func(p lnet.PeerInfo) bool {
				return !slices.ContainsFunc(p.NIs, func(ni lnet.PeerNIInfo) bool { return ni.NID == only })
			})
			if len(peers) == 0 {
				return fmt.Errorf("no peer has the NID %v: see 'lnetd peer list'", only)
			}
		}
		if a.json {
			printJSON(a, peers...)
		} else {
			a.printPeers(peers, level)
		}
		return nil
	})
	cmd.Flags().TextVar(&only, "nid", nid.NID{}, "show only the peer with this `NID`")
	return cmd
}

func (a *app) printPeers(peers []lnet.PeerInfo, level int) {
	a.printf("peer:\n")
	for _, p := range peers {
		a.printf("-     primary nid: %v\n      Multi-Rail: %v\n      peer ni:\n", p.Primary, p.MultiRail)
		for _, ni := range p.NIs {
			a.printf("      -     nid: %v\n            state: NA\n", ni.NID) // as lnetctl, on a node that is no router
			if c := ni.Credits; level > 0 {
				a.printFields(12, number("max_ni_tx_credits", c.Max), number("available_tx_credits", c.Available), number("min_tx_credits", c.Min))
				a.printTraffic(ni.Traffic, level)
			}
		}
	}
}
