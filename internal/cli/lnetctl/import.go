package lnetctl

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/nid"
)

func (a *app) importCommand() *cobra.Command {
	var del, show, contact, dryRun bool
	cmd := &cobra.Command{
		Use: "import [--add|--del|--show|--exec] [--dry-run] [FILE...]", Short: "Apply configuration files, wholly or not at all",
		Long: "Apply lnet.conf, modprobe.d or lnet_routes.conf files to the running node, wholly or not at all.\nWith no FILE, read standard input.",
	}
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			paths = []string{"-"}
		}
		if show || contact {
			document, report := config.ReadFiles(paths, a.In)
			if err := a.Conclude(config.Report{Errors: report.Errors, Warnings: report.Warnings}, nil); err != nil {
				return err
			}
			if contact {
				return a.contactListed(cmd.Context(), document)
			}
			return a.showDocument(cmd.Context(), document)
		}
		request, report := control.ImportRequest{Verb: config.Add}, config.Report{}
		if del {
			request.Verb = config.Delete
		}
		request.Files, report = config.OpenFiles(paths, a.In)
		if len(report.Errors) > 0 {
			return report.Err()
		}
		if dryRun {
			return a.previewImport(cmd.Context(), request)
		}
		return a.Conclude(cmdline.Ask(cmd.Context(), a.App, control.Import, request))
	}
	cmd.Flags().BoolP("add", "a", false, "add what the files name, and update what is there (the default)")
	cmd.Flags().BoolVarP(&del, "del", "d", false, "delete what the files name")
	cmd.Flags().BoolVarP(&show, "show", "s", false, "show what the files name")
	cmd.Flags().BoolVarP(&contact, "exec", "e", false, "ping and discover the NIDs in the files' sections of those names")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list what would change, and change nothing")
	cmd.MarkFlagsMutuallyExclusive("add", "del", "show", "exec")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "show", "exec")
	return cmd
}

func (a *app) previewImport(ctx context.Context, request control.ImportRequest) error {
	type line struct {
		Change string `json:"change"`
	}
	preview, err := cmdline.Ask(ctx, a.App, control.PreviewImport, request)
	if err = a.Conclude(preview.Report, err); err != nil {
		return err
	}
	for _, change := range preview.Changes {
		cmdline.Present(a.App, change+"\n", line{change})
	}
	if len(preview.Changes) == 0 {
		a.Notef("nothing would change")
	}
	return nil
}

// contactListed has the daemon ping and discover what the document lists.
func (a *app) contactListed(ctx context.Context, d *config.Document) error {
	if len(d.Pings)+len(d.Discoveries) == 0 {
		return errors.New("the files have no `ping` or `discover` section with NIDs")
	}
	client, err := control.Dial(ctx, a.Socket)
	if err != nil {
		return err
	}
	contact := func(heading string, nids []nid.NID, p daemonPinger) error {
		var targets []cmdline.Target
		for _, id := range nids {
			targets = append(targets, cmdline.Target{Name: id.String(), Net: id.Net(), NID: id})
		}
		return a.pingAll(ctx, heading, targets, nid.NID{}, p)
	}
	pingErr := contact("ping", d.Pings, daemonPinger{client: client, route: control.Ping})
	return errors.Join(pingErr, contact("discover", d.Discoveries, daemonPinger{client: client, route: control.Discover}))
}

// showDocument shows each section's entries in full, or the whole section if it has none.
func (a *app) showDocument(ctx context.Context, d *config.Document) (err error) {
	var (
		nets  []nid.Net
		peers []nid.NID
	)
	for _, i := range d.Interfaces {
		nets = append(nets, i.Net)
	}
	for _, p := range d.Peers {
		if p.Primary.IsValid() {
			peers = append(peers, p.Primary)
		}
	}
	has := d.Sections
	shown := false
	for _, part := range []struct {
		wanted bool
		show   func() error
	}{
		{has["net"] || d.NamesNets(), func() error { return a.showNets(ctx, levelRules, slices.Compact(nets)...) }},
		{has["route"] || len(d.Routes) > 0, func() error { return a.showRoutes(ctx, levelCounters, d.Routes) }},
		{has["peer"], func() error { return a.showPeers(ctx, levelState, peers) }},
		{has["routing"] || has["buffers"], func() error { return a.showRouting(ctx) }},
		{has["global"] || has["numa"], func() error { return a.showGlobal(ctx) }},
		{has["udsp"], func() error { return a.showRules(ctx, -1) }},
		{has["statistics"], func() error { return a.showStats(ctx) }},
	} {
		if part.wanted && err == nil {
			shown = true
			err = part.show()
		}
	}
	if !shown {
		return errors.New("the files name nothing to show")
	}
	return err
}
