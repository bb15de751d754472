package cli

import (
	"fmt"
	"runtime"
	"strconv"

	"github.com/spf13/pflag"

	lnet "github.com/lnetd/lnetd"
)

// partitionsFlag is the number of a node's partitions, or 0 for the default.
type partitionsFlag int

func (p *partitionsFlag) register(flags *pflag.FlagSet) {
	flags.Var(p, "partitions", "spread the node's work over `N` partitions, each of which can use a core (default: GOMAXPROCS)")
}

func (p *partitionsFlag) Type() string   { return "int" }
func (p *partitionsFlag) String() string { return strconv.Itoa(int(*p)) }

func (p *partitionsFlag) Set(text string) error {
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 || count > lnet.MaxPartitions {
		return fmt.Errorf("write a number from 1 to %d, or 0 for GOMAXPROCS", lnet.MaxPartitions)
	}
	*p = partitionsFlag(count)
	return nil
}

func (p *partitionsFlag) option() lnet.Option { return lnet.WithPartitions(int(*p)) }

const busyPollHelp = "while traffic flows and a core is spare, poll for a moment before sleeping, which lowers latency"

func hasSpareCore() bool { return min(runtime.GOMAXPROCS(0), runtime.NumCPU()) > 1 }
