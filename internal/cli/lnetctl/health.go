package lnetctl

import (
	"context"
	"math"
	"time"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/nid"
)

func healthStats(h lnet.Health, first ...entry) entry {
	wait := 0
	if !h.NextPing.IsZero() {
		wait = max(int(math.Ceil(time.Until(h.NextPing).Seconds())), 0)
	}
	return mapping("health stats", append(first, scalar("ping_count", h.Pings), scalar("next_ping", wait))...)
}

func localHealth(i *lnet.InterfaceInfo) entry {
	value, failed := i.Health.Value, i.Health.Failures
	if i.NID == nid.Loopback() { // 0@lo has no health
		value = 0
	}
	return healthStats(i.Health, scalar("fatal_error", bit.Of(!i.Up)), scalar("health value", value), scalar("interrupts", failed[lnet.LocalInterrupt]),
		scalar("dropped", failed[lnet.LocalDropped]), scalar("aborted", failed[lnet.LocalAborted]), scalar("no route", failed[lnet.LocalNoRoute]),
		scalar("timeouts", failed[lnet.LocalTimeout]), scalar("error", failed[lnet.LocalError]))
}

func peerHealth(h lnet.Health) entry {
	return healthStats(h, scalar("health value", h.Value), scalar("dropped", h.Failures[lnet.RemoteDropped]), scalar("timeout", h.Failures[lnet.RemoteTimeout]),
		scalar("error", h.Failures[lnet.RemoteError]), scalar("network timeout", h.Failures[lnet.NetworkTimeout]))
}

// healthFlags are those that 'net set' and 'peer set' share.
type healthFlags struct {
	nids  []string
	all   bool
	value uint16
}

func (f *healthFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&f.nids, "nid", "n", nil, "the `NIDS` to change")
	cmd.Flags().BoolVarP(&f.all, "all", "a", false, "change them all")
	cmd.Flags().Uint16VarP(&f.value, "health", "t", 0, "the health `value`, from 0 to 1000")
	cmd.MarkFlagsMutuallyExclusive("nid", "all")
}

// pick returns the NIDs that the flags name among those that exist.
func (f *healthFlags) pick(existing []nid.NID, what string) ([]nid.NID, error) {
	if f.value > lnet.MaxHealth {
		return nil, cmdline.Usagef("--health is %d: it goes from 0 to %d", f.value, lnet.MaxHealth)
	}
	if len(f.nids) == 0 {
		return existing, nil
	}
	named, err := cmdline.ExpandRanges(f.nids...)
	exists := map[nid.NID]bool{}
	for _, id := range existing {
		exists[id] = true
	}
	for _, id := range named {
		if !exists[id] {
			return nil, notFound(what, id)
		}
	}
	return named, err
}

func (a *app) setHealth(ctx context.Context, nids []nid.NID, value uint16) error {
	_, err := cmdline.Ask(ctx, a.App, control.SetHealth, control.HealthRequest{NIDs: nids, Value: int(value)})
	return err
}
