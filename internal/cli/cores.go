package cli

import (
	"fmt"
	"runtime"
	"strconv"

	"github.com/spf13/pflag"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/daemon"
)

// partitionsFlag is the number of a node's partitions, or 0 for the default.
type partitionsFlag int

func (p *partitionsFlag) register(flags *pflag.FlagSet) {
	flags.Var(p, "partitions", "spread the node's work over `N` partitions, each of which can use a core (default: the cores of the adapters' NUMA node, or else all)")
}

func (p *partitionsFlag) Type() string   { return "int" }
func (p *partitionsFlag) String() string { return strconv.Itoa(int(*p)) }

func (p *partitionsFlag) Set(text string) error {
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 || count > lnet.MaxPartitions {
		return fmt.Errorf("write a number from 1 to %d, or 0 for the default", lnet.MaxPartitions)
	}
	*p = partitionsFlag(count)
	return nil
}

const busyPollHelp = "while traffic flows and a core is spare, poll for a moment before sleeping, which lowers latency"

// nodeOptions returns the options of a node that is started for the bench, and notes whether it polls.
func (f *benchFlags) nodeOptions() []lnet.Option {
	options := []lnet.Option{lnet.WithPartitions(int(f.partitions))}
	hasSpareCore := min(runtime.GOMAXPROCS(0), runtime.NumCPU()) > 1
	f.hasPolled = f.busyPoll && hasSpareCore && !isConsole(&f.plan)
	if f.hasPolled {
		options = append(options, lnet.WithBusyPoll())
	}
	return options
}

func (a *app) moveNear(interfaces []lnet.Interface) {
	switch node, err := daemon.MoveNear(interfaces); {
	case err != nil:
		a.Notef("warning: cannot move to the adapter's NUMA node: %v", err)
	case node != nil:
		a.Notef("note: running on NUMA node %d, which has the adapter", node.Number)
	}
}
