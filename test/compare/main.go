// Command compare measures lnetd beside its peers, interleaved in one run, and prints a Markdown table.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"time"

	"github.com/lnetd/lnetd/bench"
)

var (
	rounds   = flag.Int("rounds", 5, "runs of each contender")
	duration = flag.Duration("duration", 4*time.Second, "length of each run")
	only     = flag.String("only", "", "measure only the rows that match this regular expression")
	flags    = flag.String("flags", "", "more flags for 'lnetd serve' in the lab")
	noKernel = flag.Bool("no-kernel", false, "leave out kernel LNet, even if $LNETD_LUSTRE_DIR is set")
)

// timer runs the measured part of a contender's turn, which returns operations per second.
type timer func(func() (float64, error)) error

type contender struct {
	name string
	run  func(context.Context, bench.Case, timer) error
}

// row is one piece of work. lnetd must reach atLeast times the fastest of the others.
type row struct {
	where   string
	work    bench.Case
	atLeast float64
	lnetd   contender
	others  []contender
}

func work(op bench.Op, size, concurrency int) bench.Case {
	return bench.Case{Op: op, Size: size, Concurrency: concurrency, Check: bench.CheckNone}
}

func (r *row) name() string {
	size := map[int]string{4 << 10: "4 KiB ", 64 << 10: "64 KiB ", 1 << 20: "1 MiB "}[r.work.Size]
	return fmt.Sprintf("%s | %s%s, %d in flight", r.where, size, r.work.Op, r.work.Concurrency)
}

func (r *row) wanted() bool { return regexp.MustCompile(*only).MatchString(r.name()) }

// measure prints a line for each contender, and reports whether lnetd met the target.
func (r *row) measure(ctx context.Context) (met bool, err error) {
	all := append([]contender{r.lnetd}, r.others...)
	results := make([]samples, len(all))
	for round := range *rounds {
		for turn := range all {
			i := (turn + round) % len(all) // so that nobody always follows the same one
			if err := results[i].take(ctx, all[i], r.work); err != nil {
				return false, fmt.Errorf("%s, %s: %w", r.name(), all[i].name, err)
			}
		}
	}
	for i, s := range results {
		if s.repeated+s.disturbed > 0 {
			log.Printf("%s, %s: a hypervisor took the CPUs in %d runs that were repeated, and %d that were kept", r.name(), all[i].name, s.repeated, s.disturbed)
		}
	}
	best, verdict := 0.0, " | "
	for _, s := range results[1:] {
		best = max(best, median(s.rates))
	}
	ratio := median(results[0].rates) / best
	if met = best == 0 || ratio >= r.atLeast; best > 0 {
		verdict = fmt.Sprintf("**%.2f** | %.2f%s", ratio, r.atLeast, map[bool]string{false: ", missed"}[met])
	}
	fmt.Printf("| %s | lnetd | %s | %s |\n", r.name(), results[0].format(r.work), verdict)
	for i, other := range r.others {
		fmt.Printf("| | | %s | %s | | |\n", other.name, results[i+1].format(r.work))
	}
	return met, nil
}

// table counts the rows that miss their target.
type table struct{ missed int }

func (t *table) add(ctx context.Context, rows []row) error {
	for _, r := range rows {
		if !r.wanted() {
			continue
		}
		met, err := r.measure(ctx)
		if err != nil {
			return err
		}
		if !met {
			t.missed++
		}
	}
	return nil
}

func anyWanted(rows []row) bool {
	return slices.ContainsFunc(rows, func(r row) bool { return r.wanted() })
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	fmt.Printf("Medians of %d interleaved runs of %v, with their range. CPU is the whole machine's, in µs for each operation.\n\n", *rounds, *duration)
	fmt.Println("| Where | Work | Who | Rate | CPU | lnetd / best other | Target |\n|---|---|---|---|---|---|---|")
	var t table
	if err := errors.Join(compareOnLoopback(ctx, &t), compareInLab(ctx, &t)); err != nil {
		return err
	}
	if t.missed > 0 {
		return fmt.Errorf("%d rows missed their target", t.missed)
	}
	return nil
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if _, err := regexp.Compile(*only); err != nil || *rounds < 1 || *duration < time.Second {
		log.Fatal("-only must be a regular expression, -rounds 1 or more, and -duration a second or more")
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
