package cli

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
)

// reportFlags say what bench asks of its results, and where they go.
type reportFlags struct {
	csv, html string
	report.Limits
}

func (f *reportFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.csv, "csv", "", "print CSV, or write it to a `FILE` as well")
	flags.StringVar(&f.html, "html", "", "print one self-contained page with plots, or write it to a `FILE` as well")
	flags.Lookup("csv").NoOptDefVal, flags.Lookup("html").NoOptDefVal = toStdout, toStdout
	flags.Var((*cmdline.Bandwidth)(&f.MinBandwidth), "min-bandwidth", "fail if a read or write case is below this, such as 11G or 90Gb/s; a bare number is in MiB/s")
	flags.Var((*cmdline.Latency)(&f.MaxP99), "max-p99", "fail if a case's 99th percentile of latency is above this, such as 500us")
	flags.Var((*cmdline.Percent)(&f.SlowBelow), "slow-below", "with --matrix or --per-node, fail if a node or pair has less than this share of the typical rate. "+
		"A matrix otherwise goes by its own spread; 0 turns that off, for nodes of mixed speeds")
}

// takeFiles lets "--html out.html" mean "--html=out.html", and returns the other arguments.
func (f *reportFlags) takeFiles(args []string, commandLine string) (targets []string) {
	for _, arg := range args {
		follows := func(format string) bool {
			return strings.HasSuffix(arg, "."+format) && arg[0] != '^' && strings.Contains(commandLine, " --"+format+" "+arg)
		}
		switch {
		case f.csv == toStdout && follows("csv"):
			f.csv = arg
		case f.html == toStdout && follows("html"):
			f.html = arg
		default:
			targets = append(targets, arg)
		}
	}
	return targets
}

// check refuses flags that do not go together, and outputs that cannot be written. The targets are as they were typed.
func (f *reportFlags) check(json bool, plan *bench.Plan, targets []string) error {
	toOutput := slices.DeleteFunc([]bool{json, f.csv == toStdout, f.html == toStdout}, func(is bool) bool { return !is })
	switch {
	case len(toOutput) > 1:
		return cmdline.Usagef("two formats would go to one place: name a file, as in --html=bench.html")
	case f.MaxP99 > 0 && isConsole(plan):
		return cmdline.Usagef("--max-p99 needs this node as the client, since others report no latency")
	case f.SlowBelow != 0 && !plan.Matrix && !plan.PerNode:
		return cmdline.Usagef("--slow-below compares nodes, so it needs --matrix or --per-node")
	case f.SlowBelow > 0 && f.SlowBelow < 1:
		return cmdline.Usagef("--slow-below is in percent, so %g would pass nearly anything: write %.3g%%", f.SlowBelow, 100*f.SlowBelow)
	}
	return checkOutputs([]string{f.csv, f.html}, cmdline.TargetFiles(targets))
}
