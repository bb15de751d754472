package qualify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/nid"
)

// closeLimit is how long a node that closes waits for its messages.
const closeLimit = 200 * time.Millisecond

type runner struct {
	Options
	adapter Adapter
}

// bed is the nodes of one trial. Without [Options.OwnPeer] it has no server.
type bed struct {
	*runner
	client, server *lnet.Node
	selftest       io.Closer
}

// start makes a node that admits only the other end of the trial.
func (r *runner) start(self, other nid.NID, settings lnet.Interface) (*lnet.Node, error) {
	settings.Net, settings.Addr, settings.TOS = self.Net(), self.Addr(), r.TOS
	config := lnet.Config{Interfaces: []lnet.Interface{settings}, Service: r.Service, Transient: true}
	var err error
	if config.Allow, err = nid.ParseRanges(other.String()); err != nil {
		return nil, err
	}
	var options []lnet.Option
	if r.Fabric != nil {
		options = append(options, lnet.WithFabric(r.Fabric))
	}
	if settings.SharedReceives { // each partition has a queue of its own, and one is easier to empty
		options = append(options, lnet.WithPartitions(1))
	}
	return lnet.New(config, options...)
}

func stop(node *lnet.Node) error {
	if node == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	return node.Close(ctx)
}

// withBed runs test between nodes that have the given settings.
func (r *runner) withBed(settings lnet.Interface, test func(*bed) error) (err error) {
	b := &bed{runner: r}
	defer func() { err = errors.Join(err, b.close()) }()
	if r.OwnPeer {
		if b.server, err = r.start(r.Peer, r.Local, settings); err != nil {
			return err
		}
		if b.selftest, err = bench.Serve(b.server, nil); err != nil {
			return err
		}
	}
	if b.client, err = r.start(r.Local, r.Peer, settings); err != nil {
		return err
	}
	return test(b)
}

func (b *bed) close() error {
	err := stop(b.client)
	if b.selftest != nil {
		err = errors.Join(err, b.selftest.Close())
	}
	return errors.Join(err, stop(b.server))
}

// run makes one case, and fails on anything that lnetd has had to recover from.
func (b *bed) run(ctx context.Context, c bench.Case, duration time.Duration) (result bench.Result, err error) {
	plan := bench.Plan{Cases: []bench.Case{c}, To: []nid.NID{b.Peer}, Duration: duration}
	if c.Check == bench.CheckSimple { // a rate, which must not include making buffers
		plan.Warmup = duration / 4
	}
	err = bench.Run(ctx, b.client, plan, bench.Observer{Result: func(r bench.Result) { result = r }})
	connections := b.client.Connections()
	lost := slices.IndexFunc(connections, func(c lnet.ConnectionInfo) bool { return c.LastFailure != "" })
	switch {
	case lost >= 0:
		err = errors.New(connections[lost].LastFailure)
	case err != nil:
	case result.Errors > 0:
		err = fmt.Errorf("%d RPCs failed: %s", result.Errors, result.FirstError)
	case result.Ops == 0:
		err = errors.New("no RPC was made")
	}
	if err != nil {
		return result, fmt.Errorf("%s of %d bytes: %w", c.Op, c.Size, err)
	}
	return result, nil
}

// reachPeer keeps what is no fault of the adapter's out of the report: a NID that is taken, or a peer that is down or serves no selftest.
func (r *runner) reachPeer(ctx context.Context) error {
	return r.withBed(lnet.Interface{}, func(b *bed) error {
		if r.OwnPeer {
			return nil
		}
		if _, err := b.run(ctx, bench.Case{Op: bench.Ping, Concurrency: 1, Check: bench.CheckNone}, briefly); err != nil {
			return fmt.Errorf("%v cannot be tested against: %w", r.Peer, errors.Unwrap(err))
		}
		return nil
	})
}
