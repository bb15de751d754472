package lnetctl

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/control"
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
}

// pinger contacts one target. A nil reply without an error means that only the note is known.
type pinger func(context.Context, control.PingRequest) (reply *lnet.PingReply, note string, err error)

func (a *app) pingCommand() *cobra.Command {
	return a.contactCommand("ping", "Ask nodes for their NIDs", control.Ping)
}

func (a *app) discoverCommand() *cobra.Command {
	return a.contactCommand("discover", "Ping nodes, record their NIDs as peers, and tell them ours", control.Discover)
}

func (a *app) contactCommand(name, short string, route control.Route[control.PingRequest, lnet.PingReply]) *cobra.Command {
	var flags cmdline.ClientFlags
	cmd := &cobra.Command{
		Use: name + " TARGET...", Short: short, Args: cobra.MinimumNArgs(1),
		Long: short + ", through the daemon if one is running.\n\n" + cmdline.TargetHelp,
	}
	options := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.Register(options)
	options.Lookup("source").Shorthand = "s"
	options.VarP((*cmdline.Duration)(&a.Timeout), "timeout", "t", "how long to wait for each target")
	if route == control.Discover {
		options.BoolP("force", "f", false, "accepted: a discovery always asks anew")
	}
	cmd.Flags().AddFlagSet(options)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		targets, err := a.ParseTargets(ctx, args)
		err = errors.Join(err, flags.Check())
		if err != nil {
			return err
		}
		daemon, err := a.Daemon(ctx)
		if err != nil {
			return err
		}
		own := &ownNodes{flags: &flags, nodes: map[nid.NID]*lnet.Node{}}
		ping := own.ping
		if daemon != nil {
			ping = func(ctx context.Context, request control.PingRequest) (*lnet.PingReply, string, error) {
				ctx, cancel := context.WithTimeout(ctx, request.Timeout+time.Second)
				defer cancel()
				reply, err := route.Call(ctx, daemon, request)
				return &reply, "", err
			}
		}
		return errors.Join(a.pingAll(ctx, name, targets, flags.Source, ping), own.close(ctx))
	}
	return cmd
}

// pingAll prints the results in the order of the targets, each as soon as it can.
func (a *app) pingAll(ctx context.Context, heading string, targets []cmdline.Target, source nid.NID, ping pinger) (failure error) {
	results := make(chan chan pingResult, maxPings-1)
	go func() {
		defer close(results)
		for _, t := range targets {
			done := make(chan pingResult, 1)
			results <- done
			go func() { done <- a.pingOne(ctx, t, source, ping) }()
		}
	}()
	section := longSection{indentation: a.layout().or(compact), emit: a.emit}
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
			section.add(listing(heading, a.pingItem(&r)))
		}
	}
	return failure
}

func (a *app) pingOne(ctx context.Context, t cmdline.Target, source nid.NID, ping pinger) pingResult {
	r, began, err := pingResult{NID: t.Name}, time.Now(), t.Err
	if err == nil {
		r.PingReply, r.Note, err = ping(ctx, control.PingRequest{To: t.NID, Source: source, Timeout: a.Timeout})
	}
	r.Seconds = time.Since(began).Seconds()
	if err != nil {
		r.PingReply, r.Note, r.Error = nil, "", err.Error()
		return r
	}
	r.OK, r.Primary = true, t.NID
	if r.PingReply != nil && len(r.NIs) > 0 {
		r.Primary = r.NIs[0].NID
	}
	return r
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

// ownNodes are the nodes that a command starts for itself, one for each source.
type ownNodes struct {
	flags *cmdline.ClientFlags

	mu    sync.Mutex
	nodes map[nid.NID]*lnet.Node
}

func (o *ownNodes) node(source nid.NID) (node *lnet.Node, err error) {
	node = o.nodes[source]
	if node == nil {
		if node, err = lnet.New(o.flags.TransientConfig(source)); err == nil {
			o.nodes[source] = node
		}
	}
	return node, err
}

func (o *ownNodes) nodeFor(to nid.NID) (*lnet.Node, nid.NID, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	source, err := o.flags.SourceFor(to)
	if err != nil {
		return nil, source, err
	}
	for existing := range o.nodes { // sourceFor passes over loopback addresses that are taken, ours too
		if existing.Net() == to.Net() && existing != to && existing.Addr().IsLoopback() && source.Addr().IsLoopback() && existing.IsLarge() == to.IsLarge() {
			source = existing
		}
	}
	if source == to && to != nid.Loopback() { // a node of ours would answer itself
		return nil, source, lnet.ErrAddressInUse
	}
	node, err := o.node(source)
	return node, source, err
}

func (o *ownNodes) ping(ctx context.Context, request control.PingRequest) (*lnet.PingReply, string, error) {
	node, source, err := o.nodeFor(request.To)
	if errors.Is(err, lnet.ErrAddressInUse) {
		return o.probe(ctx, source, request)
	}
	if err != nil {
		return nil, "", err
	}
	reply, err := control.Contact(node.Ping).Do(ctx, request)
	return &reply, "", err
}

// probe contacts a peer in a form that is harmless to the node that has the source NID.
func (o *ownNodes) probe(ctx context.Context, source nid.NID, request control.PingRequest) (*lnet.PingReply, string, error) {
	config, note := o.flags.TransientConfig(source), fmt.Sprintf("another node on this host has %v, so lnetd ", source)
	if request.To.Net().Type == nid.TCP {
		node, err := lnet.NewUserProcess(config)
		if err != nil {
			return nil, "", err
		}
		reply, err := control.Contact(node.Ping).Do(ctx, request)
		return &reply, note + "pinged as a user process, which proves the path and the peer's LNet", errors.Join(err, node.Close(ctx))
	}
	ctx, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	prober := lnet.NewProber(config)
	_, err := prober.Probe(ctx, source, request.To)
	return nil, note + "sent a request that is always rejected, which proves the address, route, listener and NID but moves no data", errors.Join(err, prober.Close())
}

func (o *ownNodes) close(ctx context.Context) (err error) {
	for _, node := range o.nodes {
		err = errors.Join(err, node.Close(ctx))
	}
	return err
}
