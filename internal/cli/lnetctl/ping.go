package lnetctl

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/nid"
)

// maxPings is how many targets are contacted at once.
const maxPings = 256

// pingResult is a line of ping's and discover's JSON.
type pingResult struct {
	NID     string  `json:"nid"`
	OK      bool    `json:"ok"`
	Primary nid.NID `json:"primary_nid,omitzero"`
	*lnet.PingReply
	Seconds float64 `json:"seconds"` // with connecting, if that was needed
	Note    string  `json:"note,omitempty"`
	Error   string  `json:"error,omitempty"`
	*pingSeries
}

// answer is the outcome of one ping. Without a reply, only the note is known.
type answer struct {
	reply *lnet.PingReply
	took  time.Duration
	note  string
}

// pinger is who sends a command's pings: the daemon, or [ownNodes].
type pinger interface {
	ping(context.Context, control.PingRequest) (answer, error)
	connections(context.Context) []lnet.ConnectionInfo
	// gateways returns those whose routes to a NID are up, if a ping can be sent through a chosen one.
	gateways(ctx context.Context, to nid.NID) []nid.NID
}

// daemonPinger has the daemon send.
type daemonPinger struct {
	client *control.Client
	route  control.Endpoint[control.PingRequest, control.TimedReply]
}

func (d daemonPinger) ping(ctx context.Context, request control.PingRequest) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, request.Timeout+time.Second)
	defer cancel()
	reply, err := d.route.Call(ctx, d.client, request)
	return answer{reply: &reply.PingReply, took: reply.Took}, err
}

func (d daemonPinger) connections(ctx context.Context) (list []lnet.ConnectionInfo) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cmdline.DefaultTimeout)
	defer cancel()
	// Without the list, only the retransmits are missing.
	_ = control.Connections.Stream(ctx, d.client, struct{}{}, func(c lnet.ConnectionInfo) { list = append(list, c) })
	return list
}

func (d daemonPinger) gateways(ctx context.Context, to nid.NID) (list []nid.NID) {
	ctx, cancel := context.WithTimeout(ctx, cmdline.DefaultTimeout)
	defer cancel()
	routes, _ := control.Routes.Call(ctx, d.client, struct{}{}) // the first ping reports a daemon that does not answer
	for _, r := range routes {
		if r.Net == to.Net() && r.Up {
			list = append(list, r.Gateway)
		}
	}
	return list
}

// contactCommand returns ping or discover.
func (a *app) contactCommand(name, short string, route control.Endpoint[control.PingRequest, control.TimedReply]) *cobra.Command {
	var flags cmdline.ClientFlags
	repeat := repetition{interval: time.Second}
	cmd := &cobra.Command{
		Use: name + " TARGET...", Short: short, Args: cobra.MinimumNArgs(1),
		Long: short + ", through the daemon if one is running and has a net.\n\n" + cmdline.TargetHelp,
	}
	// A set learns a shorthand only when the flag is added, so --source gets its -s in a set apart.
	options := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.Register(options)
	options.Lookup("source").Shorthand = "s"
	options.VarP((*cmdline.Duration)(&a.Timeout), "timeout", "t", "how long to wait for each target")
	options.Lookup("timeout").DefValue = cmdline.DefaultTimeout.String()
	if route == control.Discover {
		options.BoolP("force", "f", false, "ignored, since a discovery always asks anew")
	} else {
		options.IntVarP(&repeat.count, "count", "c", 0, "ping each target this many times, and give the loss and the times")
		options.VarP((*cmdline.Duration)(&repeat.interval), "interval", "i", "with --count, the time from one ping to the next")
	}
	cmd.Flags().AddFlagSet(options)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		targets, err := a.ParseTargets(ctx, args)
		err = errors.Join(err, flags.Check(), repeat.check(options))
		if err != nil {
			return err
		}
		return a.withPinger(ctx, &flags, daemonPinger{route: route}, func(p pinger) error {
			if repeat.count > 0 {
				return a.pingRepeatedly(ctx, targets, flags.Source, p, repeat)
			}
			return a.pingAll(ctx, name, targets, flags.Source, p)
		})
	}
	return cmd
}

// withPinger calls use with the daemon if one is running and has a net, or else with nodes made for the call.
func (a *app) withPinger(ctx context.Context, flags *cmdline.ClientFlags, daemon daemonPinger, use func(pinger) error) (err error) {
	if daemon.client, err = a.Sender(ctx); err != nil {
		return err
	}
	if daemon.client != nil {
		return use(daemon)
	}
	own := newOwnNodes(ctx, flags)
	return errors.Join(use(own), own.senders.Close(ctx))
}

// pingAll prints the results in the order of the targets, each as soon as it can.
func (a *app) pingAll(ctx context.Context, heading string, targets []cmdline.Target, source nid.NID, p pinger) (failure error) {
	results := make(chan chan pingResult, maxPings-1)
	go func() {
		defer close(results)
		for _, t := range targets {
			done := make(chan pingResult, 1)
			results <- done
			go func() { done <- a.pingOne(ctx, t, source, p) }()
		}
	}()
	section := longList{indentation: a.layout().or(compact), key: heading}
	for done := range results {
		r := <-done
		if !r.OK {
			failure = cmdline.ErrReported
			a.Complain(errors.New(r.Error))
		}
		switch {
		case a.JSON:
			cmdline.PrintJSON(a.App, r)
		case r.OK:
			a.emit(section.next(a.pingItem(&r)...))
		}
	}
	return failure
}

func (a *app) pingOne(ctx context.Context, t cmdline.Target, source nid.NID, p pinger) pingResult {
	var got answer
	r, began, err := pingResult{NID: t.Name}, time.Now(), t.Err
	if err == nil {
		got, err = p.ping(ctx, control.PingRequest{To: t.NID, Source: source, Timeout: a.Timeout})
	}
	r.Seconds = time.Since(began).Seconds()
	if err != nil {
		r.Error = err.Error()
		return r
	}
	r.OK = true
	r.take(got, t.NID)
	return r
}

func (r *pingResult) take(got answer, to nid.NID) {
	r.PingReply, r.Note, r.Primary = got.reply, got.note, to
	if r.PingReply != nil && len(r.NIs) > 0 {
		r.Primary = r.NIs[0].NID
	}
}

// pingItem notes on standard error what lnetctl's layout has no line for.
func (a *app) pingItem(r *pingResult) []entry {
	if r.Note != "" {
		a.Notef("%s: %s", r.NID, r.Note)
	}
	if r.PingReply == nil {
		return []entry{scalar("nid", r.NID), a.layout().boolean("listening", true)}
	}
	rails := listing("peer_ni")
	if a.layout() == layout215 {
		rails.key = "peer ni"
	}
	for _, ni := range r.NIs {
		rails.items = append(rails.items, []entry{scalar("nid", ni.NID)})
		if !ni.Up {
			a.Notef("%s reports that %v is down", r.NID, ni.NID)
		}
	}
	return []entry{scalar("primary nid", r.Primary), a.layout().boolean("Multi-Rail", r.MultiRail), rails}
}
