package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/daemon"
)

// metricsFlags are those of serve's HTTP server for Prometheus.
type metricsFlags struct {
	targets      []string
	mesh         []string
	meshInterval time.Duration
	settings     daemon.Metrics
	extras       *pflag.FlagSet // the flags that need --metrics
}

func (f *metricsFlags) register(flags *pflag.FlagSet) {
	flags.Func("metrics", "serve /metrics, /healthz, /readyz and /probe over HTTP at `ADDR`, such as 127.0.0.1:9988", f.setAddress)
	f.extras = pflag.NewFlagSet("metrics", pflag.ContinueOnError)
	f.extras.BoolVar(&f.settings.PerPeer, "metrics-per-peer", false, "add series for each peer NID")
	f.extras.BoolVar(&f.settings.LustreNames, "metrics-lustre-names", false, "add the names that Lustre exporters use, such as lustre_send_count_total")
	f.extras.BoolVar(&f.settings.Kernel, "metrics-kernel", false, "export the kernel's LNet too, also under the names that Lustre exporters use")
	f.extras.StringArrayVar(&f.mesh, "mesh", nil, "keep pinging a share of these `TARGETS`, which all nodes are given alike")
	f.meshInterval = time.Second
	f.extras.Var((*cmdline.Duration)(&f.meshInterval), "mesh-interval", "the time between the mesh's pings of one target")
	f.extras.StringArrayVar(&f.targets, "probe-target", nil, "a `TARGET` that /probe may check; may be repeated (default: none)")
	f.extras.IntVar(&f.settings.Probes.Concurrency, "probe-concurrency", 32, "the most probes in progress at once")
	flags.AddFlagSet(f.extras)
}

func (f *metricsFlags) setAddress(text string) error {
	_, port, splitErr := net.SplitHostPort(text)
	if _, err := strconv.ParseUint(port, 10, 16); splitErr != nil || err != nil {
		return errors.New("write HOST:PORT, like 127.0.0.1:9988, or :9988 for all of the host's addresses")
	}
	f.settings.Address = text
	return nil
}

// checkUnused refuses a flag that would have no effect.
func (f *metricsFlags) checkUnused() (err error) {
	f.extras.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = cmdline.Usagef("--%s needs --metrics ADDR", flag.Name)
		}
	})
	return err
}

func (f *metricsFlags) options(timeout time.Duration) (daemon.Metrics, error) {
	o := f.settings
	if o.Address == "" {
		return o, f.checkUnused()
	}
	if o.Probes.Concurrency < 1 {
		return o, cmdline.Usagef("--probe-concurrency must be 1 or more")
	}
	o.Probes.Timeout = timeout
	targets, err := cmdline.ListTargets(f.targets)
	if err != nil {
		return o, fmt.Errorf("--probe-target: %w", err)
	}
	for _, t := range targets {
		o.Probes.Targets = append(o.Probes.Targets, t.Named())
	}
	return o, nil
}

// meshOf leaves out a name that does not resolve, so that one stale entry in a site's list stops no daemon.
func (a *app) meshOf(ctx context.Context, f *metricsFlags, args []string) (m daemon.Mesh, err error) {
	m.Interval = f.meshInterval
	switch {
	case len(f.mesh) == 0 && len(args) > 0:
		return m, cmdline.Usagef("unexpected argument %q", args[0])
	case len(f.mesh) == 0 && f.extras.Changed("mesh-interval"), m.Interval < shortestInterval:
		return m, cmdline.Usagef("--mesh-interval needs --mesh, and must be %v or more", shortestInterval)
	}
	targets, err := a.ParseTargets(ctx, slices.Concat(f.mesh, args))
	var unresolved []string
	for _, t := range targets {
		if t.Err != nil {
			unresolved = append(unresolved, t.Name)
		} else {
			m.Targets = append(m.Targets, t.NID)
		}
	}
	if len(unresolved) > 0 {
		problem := fmt.Errorf("--mesh: these names cannot be resolved: %s", report.JoinAbridged(unresolved))
		if len(m.Targets) == 0 {
			return m, problem
		}
		a.Notef("warning: %v", problem)
	}
	return m, err
}
