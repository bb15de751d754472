// Command compare measures lnetd beside its peers, interleaved in one run, and prints a Markdown table.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/container"
)

var (
	rounds   = flag.Int("rounds", 5, "runs of each contender")
	duration = flag.Duration("duration", 4*time.Second, "length of each run")
	only     = flag.String("only", "", "measure only the rows that match this regular expression")
	program  = flag.String("program", "bin/lnetd-shipped", "the lnetd `binary` to measure, which 'make shipped' builds")
	baseline = flag.String("baseline", "", "an earlier lnetd `binary`, to measure beside this one in every row")
	measure  = flag.String("measure", "rates,instructions", "what to measure")
	noKernel = flag.Bool("no-kernel", false, "leave out kernel LNet, even if $LNETD_LUSTRE_DIR is set")
)

// timer runs the measured part of a contender's turn, which returns operations per second.
type timer func(func() (float64, error)) error

// parser takes the operations per second from what a tool has printed.
type parser func(out string) (float64, error)

// command times a command line, which run carries out on the host or in a guest.
func (timed timer) command(ctx context.Context, run func(context.Context, string) (string, error), line string, parse parser) error {
	return timed(func() (float64, error) {
		out, err := run(ctx, line)
		if err != nil {
			return 0, err
		}
		return parse(out)
	})
}

type contender struct {
	name    string
	run     func(context.Context, bench.Case, timer) error
	job     job // if its instructions can be counted
	isStock bool
}

// build is one lnetd program. In the lab each build has addresses of its own, so that their daemons can run side by side.
type build struct {
	name    string
	program string  // its name on the guests' path
	binary  *string // the flag with its path on this host
	// A guest's addresses end in one of these digits and the guest's number.
	directDigit string // for the rows with one rail and no router
	groupDigit  string // for the rows with two rails or a router
}

var (
	currentBuild  = build{name: "lnetd", program: "lnetd", binary: program, directDigit: "1", groupDigit: "2"}
	baselineBuild = build{name: "baseline", program: "lnetd-baseline", binary: baseline, directDigit: "3", groupDigit: "4"}
)

// builds returns the builds that are measured, the current one first.
func builds() []build {
	if *baseline == "" {
		return []build{currentBuild}
	}
	return []build{currentBuild, baselineBuild}
}

// row is one piece of work. lnetd must reach atLeast times the rate of the first of the others.
type row struct {
	where   string
	work    bench.Case
	atLeast float64
	lnetd   func(build) contender
	others  []contender
	// userAtMost, if set, bounds the instructions that the server executes in user mode.
	userAtMost float64
}

func work(op bench.Op, size, concurrency int) bench.Case {
	return bench.Case{Op: op, Size: size, Concurrency: concurrency, Check: bench.CheckNone}
}

func (r *row) name() string {
	size := map[int]string{4 << 10: "4 KiB ", 64 << 10: "64 KiB ", 1 << 20: "1 MiB "}[r.work.Size]
	if size == "" && r.work.Size > 0 {
		size = fmt.Sprint(r.work.Size, "-byte ")
	}
	return fmt.Sprintf("%s | %s%s, %d in flight", r.where, size, r.work.Op, r.work.Concurrency)
}

// wanted returns the rows that -only selects.
func wanted(rows ...row) []row {
	pattern := regexp.MustCompile(*only)
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !pattern.MatchString(r.name()) })
}

func anyWanted(rows ...row) bool { return len(wanted(rows...)) > 0 }

// contenders returns lnetd first.
func (r *row) contenders() []contender {
	all := append([]contender{r.lnetd(currentBuild)}, r.others...)
	for _, b := range builds()[1:] {
		all = append(all, r.lnetd(b))
	}
	return all
}

// interleave has the contenders take turns, and returns the samples of each.
func (r *row) interleave(ctx context.Context, all []contender) ([]samples, error) {
	results := make([]samples, len(all))
	for round := range *rounds {
		for turn := range all {
			i := (turn + round) % len(all) // so that nobody always goes first
			if err := results[i].take(ctx, all[i], r.work); err != nil {
				return nil, fmt.Errorf("%s, %s: %w", r.name(), all[i].name, err)
			}
		}
	}
	for i, s := range results {
		if s.repeated+s.disturbed > 0 {
			log.Printf("%s, %s: a hypervisor took the CPUs in %d runs that were repeated, and %d that were kept", r.name(), all[i].name, s.repeated, s.disturbed)
		}
	}
	return results, nil
}

// table counts the rows that miss their target.
type table struct{ missed int }

// judge returns a target's cell.
func (t *table) judge(met bool, target string) string {
	if met {
		return target
	}
	t.missed++
	return target + ", missed"
}

// add measures the rates of the wanted rows, and prints a line for each contender.
func (t *table) add(ctx context.Context, rows []row) error {
	for _, r := range wanted(rows...) {
		all := r.contenders()
		results, err := r.interleave(ctx, all)
		if err != nil {
			return err
		}
		fmt.Printf("| %s | lnetd | %s | | |\n", r.name(), results[0].format(r.work))
		for i := 1; i < len(all); i++ {
			ratios, target := results[0].over(&results[i]), ""
			if i == 1 && len(r.others) > 0 {
				target = t.judge(container.Median(ratios) >= r.atLeast, fmt.Sprintf("%.2f", r.atLeast))
			}
			fmt.Printf("| | | %s | %s | **%.2f** (%.2f to %.2f) | %s |\n", all[i].name, results[i].format(r.work), container.Median(ratios), slices.Min(ratios), slices.Max(ratios), target)
		}
	}
	return nil
}

func measures(what string) bool { return strings.Contains(*measure, what) }

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var t table
	if measures("rates") {
		fmt.Printf("Medians of %d interleaved runs of %v, with their range. A ratio is taken within each round. CPU is the whole machine's, in µs for each operation.\n\n", *rounds, *duration)
		fmt.Println("| Where | Work | Who | Rate | CPU | lnetd / it | Target |\n|---|---|---|---|---|---|---|")
		if err := compareOnLoopback(ctx, &t); err != nil {
			return err
		}
	}
	if err := compareInLab(ctx, &t); err != nil {
		return err
	}
	if t.missed > 0 {
		return fmt.Errorf("%d rows missed their target", t.missed)
	}
	return nil
}

func checkFlags() error {
	if _, err := regexp.Compile(*only); err != nil {
		return fmt.Errorf("-only must be a regular expression: %w", err)
	}
	if *rounds < 1 || *duration < time.Second {
		return errors.New("-rounds must be 1 or more, and -duration a second or more")
	}
	if !slices.Contains([]string{"rates", "instructions", "rates,instructions"}, *measure) {
		return errors.New("-measure must be rates, instructions or rates,instructions")
	}
	if err := findProgram(program); err != nil {
		return fmt.Errorf("-program must be a program: %w; run 'make shipped'", err)
	}
	if *baseline == "" {
		return nil
	}
	if err := findProgram(baseline); err != nil {
		return fmt.Errorf("-baseline must be a program: %w", err)
	}
	return nil
}

// findProgram makes the path absolute.
func findProgram(path *string) error {
	absolute, err := filepath.Abs(*path)
	if err != nil {
		return err
	}
	*path, err = exec.LookPath(absolute)
	return err
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := checkFlags(); err != nil {
		log.Fatal(err)
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
