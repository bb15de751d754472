package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/diag/qualify"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/nid"
)

// Between two of its own addresses, qualify uses a net and a port that no other node has.
const qualifyNet, qualifyService = 9987, 9987

func (a *app) qualifyOptions(ctx context.Context, f *cmdline.ClientFlags, args []string) (o qualify.Options, err error) {
	o.Measure = 500 * time.Millisecond
	if f.Source.IsValid() && f.Source.Net().Type != nid.O2IB {
		return o, cmdline.Usagef("--qualify tries an RDMA adapter, so --source must be an o2ib NID")
	}
	if len(args) == 0 {
		var first netip.Addr
		if f.Source.IsValid() {
			first = f.Source.Addr()
		}
		pair, err := qualify.OwnAddresses(first)
		net := nid.Net{Type: nid.O2IB, Num: qualifyNet}
		o.Local, o.Peer, o.OwnPeer, o.Service = nid.FromAddr(pair[0], net), nid.FromAddr(pair[1], net), true, qualifyService
		return o, err
	}
	peers, err := a.NIDsOf(ctx, args)
	if err != nil {
		return o, err
	}
	if len(peers) != 1 || peers[0].Net().Type != nid.O2IB {
		return o, cmdline.Usagef("--qualify takes one peer on an o2ib net, such as 192.0.2.2@o2ib")
	}
	o.Peer, o.Service = peers[0], f.Service
	if o.Local, err = f.SourceFor(o.Peer); err == nil && o.Local == o.Peer {
		err = fmt.Errorf("%v is this host's own NID: leave the peer out, or name another address with --source", o.Peer)
	}
	return o, err
}

func (a *app) qualify(ctx context.Context, f *cmdline.ClientFlags, args []string) error {
	options, err := a.qualifyOptions(ctx, f, args)
	if err != nil {
		return err
	}
	var origin string
	options.TOS, origin = host.TOS(f.Template.TOS, nid.O2IB)
	if options.TOS.IsSet {
		a.Notef("note: the trials use the traffic class %d (%s)", options.TOS.Value, origin)
	}
	result, err := qualify.Run(ctx, options)
	if errors.Is(err, lnet.ErrAddressInUse) && !options.OwnPeer {
		return fmt.Errorf("%w, and name it with --source", err)
	}
	if err != nil {
		return err
	}
	result.Version = a.version
	cmdline.Present(a.App, formatQualification(&result), result)
	if !result.OK {
		return cmdline.ErrReported
	}
	return nil
}

func formatQualification(r *qualify.Report) string {
	var rows [][]string
	row := func(cells ...string) { rows = append(rows, cells) }
	adapter := r.Adapter
	row("adapter:", strings.Join(strings.Fields(adapter.Name+" "+adapter.Driver+" "+adapter.Model), " "))
	row("firmware:", cmp.Or(adapter.Firmware, "-"))
	row("link:", cmp.Or(adapter.Link, "-"))
	row("kernel:", cmp.Or(adapter.Kernel, "-"))
	row("lnetd:", r.Version)
	row("between:", fmt.Sprintf("%v and %v", r.Local, r.Peer))
	if r.Loopback {
		row("not tested:", "the cable and the switch, since this traffic stays inside the adapter; name a peer to load the link")
	}
	row()
	row("TRIAL", "RESULT", "WRITE MiB/s", "READ MiB/s", "4 KiB RPC/s", "NOTE")
	rate := func(value float64) string { return report.DashIf(value == 0, fmt.Sprintf("%.0f", value)) }
	for _, t := range r.Trials {
		row(t.Name, string(t.Outcome), rate(t.Write), rate(t.Read), rate(t.Small), cmp.Or(strings.Join(strings.Fields(t.Detail), " "), "-"))
	}
	row()
	verdict := "passed"
	if !r.OK {
		verdict = "FAILED"
	}
	row("best settings:", cmp.Or(r.Best, "none passed"))
	row("verdict:", fmt.Sprintf("%s, in %.0f s", verdict, r.Seconds))
	return report.Table(rows)
}
