package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/nid"
)

type benchFlags struct {
	cmdline.ClientFlags
	partitions           partitionsFlag
	busyPoll, hasPolled  bool
	ops, sizes, from, to []string
	concurrencies        []int
	check, distribute    string
	plan                 bench.Plan
	report               reportFlags
	// hosts has the names by which targets were given.
	hosts map[nid.NID]string
}

func (a *app) benchCommand() *cobra.Command {
	f := &benchFlags{hosts: map[nid.NID]string{}, plan: bench.Plan{Duration: 3 * time.Second, Warmup: 300 * time.Millisecond}}
	cmd := &cobra.Command{
		Use: "bench [TARGET...]", Short: "Measure bandwidth, rate and latency",
		Long: `Measure against selftest servers: stock nodes with lnet_selftest loaded, or
'lnetd serve --selftest'. Every combination of --op, --size and --concurrency runs.
With no TARGET, it starts a server of its own and measures loopback tcp, for a
second a case and with --check full. If a daemon has a net, a bench with a TARGET
goes through it, and its settings apply in the place of --partitions,
--conns-per-peer and the other flags of a node. On a host whose kernel runs LNet,
root needs no second address: the kernel's own selftest then runs the bench.

The exit status is 1 if anything fails, and 3 if the run does not finish.

` + cmdline.TargetHelp,
		Example: `  lnetd bench
  lnetd bench 192.0.2.2@o2ib --op write --size 4k,1M --concurrency 1,8,32
  lnetd bench --from '192.0.2.[1-4]@o2ib' --to '192.0.2.[8-9]@o2ib' --distribute 4:2
  lnetd bench --matrix 'node[001-128]-ib@o2ib' --html matrix.html`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.bench(cmd, f, f.report.takeFiles(args, a.CommandLine))
		},
	}
	flags := cmd.Flags()
	f.Register(flags)
	f.partitions.register(flags)
	flags.BoolVar(&f.busyPoll, "busy-poll", true, busyPollHelp)
	f.report.register(flags)
	flags.BoolVar(&f.plan.Matrix, "matrix", false, "measure pairs of the targets in rounds, draw a heat map, and fail a node, link or uplink that stands out")
	flags.Func("pairs", "with --matrix, which to measure: `all`, ring, or a number of partners for each node (default all)", f.setPairs)
	flags.BoolVar(&f.plan.PerNode, "per-node", false, "add a row for each server, and for each client of --from")
	flags.Var((*cmdline.Duration)(&f.plan.Interval), "interval", "add a row for each interval of this length, which is a second or more")
	flags.IntVar(&f.plan.Parallel, "parallel", 0, "with --matrix, the most `pairs` in a round (default: half the nodes)")
	flags.StringSliceVar(&f.ops, "op", []string{"write", "read", "ping"}, "a list of write, read and ping")
	flags.StringSliceVar(&f.sizes, "size", []string{"4k", "1M"}, "a list of sizes, each a multiple of 8 up to 1M")
	flags.IntSliceVar(&f.concurrencies, "concurrency", []int{8}, "a list of how many RPCs are in flight to each server")
	flags.StringVar(&f.check, "check", "simple", "how much data to verify: none, simple or full")
	flags.Var((*cmdline.Duration)(&f.plan.Duration), "duration", "how long each case is measured")
	flags.Var((*cmdline.Duration)(&f.plan.Warmup), "warmup", "how long each case runs before it is measured")
	flags.StringArrayVar(&f.from, "from", nil, "be the console, with these `TARGETS` as clients")
	flags.StringArrayVar(&f.to, "to", nil, "the servers, as `TARGETS`")
	flags.StringVar(&f.distribute, "distribute", "1:1", "with --from, `a:b` has each group of a clients test the next b servers")
	flags.BoolVar(&f.plan.Force, "force", false, "take nodes away from another console's session")
	return cmd
}

func (f *benchFlags) setPairs(text string) error {
	switch partners, _ := strconv.Atoi(text); {
	case text == "all":
		f.plan.Pairs = bench.AllPairs
	case text == "ring":
		f.plan.Pairs = bench.Ring
	case partners > 0:
		f.plan.Pairs = bench.Pairs(partners)
	default:
		return errors.New("choose all, ring, or a number above 0")
	}
	return nil
}

// validate also refuses zero values, which the library would replace with its defaults.
func validate(c bench.Case) error {
	switch {
	case c.Op == "" || c.Check == "":
		return errors.New("--op and --check cannot be empty")
	case c.Concurrency == 0:
		return errors.New("concurrency 0: choose 1 to 1024")
	case c.Size == 0 && c.Op != bench.Ping:
		return errors.New("size 0: choose a multiple of 8 from 8 bytes to 1 MiB, since others crash a Lustre server")
	}
	return c.Validate()
}

func (f *benchFlags) cases() (cases []bench.Case, err error) {
	sizes := make([]int, len(f.sizes))
	for i, text := range f.sizes {
		if sizes[i], err = cmdline.ParseSize(text); err != nil {
			return nil, err
		}
	}
	for _, op := range f.ops {
		own := sizes
		if bench.Op(op) == bench.Ping {
			own = []int{0}
		}
		for _, size := range own {
			for _, concurrency := range f.concurrencies {
				c := bench.Case{Op: bench.Op(op), Size: size, Concurrency: concurrency, Check: bench.Check(f.check)}
				if err := validate(c); err != nil {
					return nil, err
				}
				cases = append(cases, c)
			}
		}
	}
	return cases, nil
}

func parseDistribution(text string) (d bench.Distribution, err error) {
	clients, servers, _ := strings.Cut(text, ":")
	d.Clients, _ = strconv.Atoi(clients)
	d.Servers, _ = strconv.Atoi(servers)
	if d.Clients < 1 || d.Servers < 1 {
		return d, fmt.Errorf("bad distribution %q: write two numbers above 0, like 4:2", text)
	}
	return d, nil
}

// completePlan adds to f.plan what no flag sets directly, and checks it.
func (a *app) completePlan(cmd *cobra.Command, f *benchFlags, targets []string) error {
	plan, changed := &f.plan, cmd.Flags().Changed
	if len(targets) == 0 && !changed("check") {
		f.check = string(bench.CheckFull)
	}
	if len(targets) == 0 && !changed("duration") {
		plan.Duration = time.Second
	}
	if plan.Matrix && !changed("op") {
		f.ops = []string{string(bench.Write)}
	}
	if plan.Matrix && !changed("size") {
		f.sizes = []string{"1M"}
	}
	plan.Source, plan.Timeout, plan.SlowShare = f.Source, a.Timeout, f.report.SlowBelow/100
	plan.MixedSpeeds = changed("slow-below") && f.report.SlowBelow == 0
	var err error
	if plan.Cases, err = f.cases(); err == nil {
		plan.Distribute, err = parseDistribution(f.distribute)
	}
	err = errors.Join(err, f.Check())
	switch {
	case err != nil:
		return cmdline.Usage(err)
	case changed("parallel") && (!plan.Matrix || plan.Parallel < 1):
		return cmdline.Usagef("--parallel needs --matrix, and 1 or more pairs")
	case len(targets) == 0 && (len(f.from) > 0 || f.Source.IsValid()):
		return cmdline.Usagef("--from and --source need servers: name them with --to")
	case len(f.from) == 0 && changed("distribute"):
		return cmdline.Usagef("--distribute needs clients: name them with --from")
	case len(targets) == 0:
		targets = []string{selfServer}
	}
	if plan.To, err = a.NamedNIDsOf(cmd.Context(), targets, f.hosts); err != nil {
		return err
	}
	if plan.From, err = a.NamedNIDsOf(cmd.Context(), f.from, f.hosts); err != nil {
		return err
	}
	if err := plan.Validate(); err != nil {
		return cmdline.Usage(err)
	}
	return f.report.check(a.JSON, plan, slices.Concat(targets, f.from))
}

func (a *app) bench(cmd *cobra.Command, f *benchFlags, args []string) error {
	targets := slices.Concat(args, f.to)
	if err := a.completePlan(cmd, f, targets); err != nil {
		return err
	}
	run := a.benchTargets
	if len(targets) == 0 {
		run = a.benchSelf
	}
	output := &benchReport{app: a, reportFlags: f.report, plan: &f.plan, hosts: f.hosts, live: isTerminal(a.Log), underWay: map[resultKey]bench.Result{}}
	err := output.supervise(cmd.Context(), func(ctx context.Context, observer bench.Observer) error { return run(ctx, f, observer) })
	if err == nil && f.hasPolled {
		a.Notef("note: busy polling was on, and counts as CPU time; --busy-poll=false turns it off")
	}
	return err
}
