package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/plain"
	"github.com/lnetd/lnetd/internal/report"
)

type savedFlags struct {
	baselines []string
	tolerance float64
	html      string
}

func (a *app) reportCommand() *cobra.Command {
	var f savedFlags
	cmd := &cobra.Command{
		Use: "report FILE...", Short: "Draw saved bench results again, and compare them with a baseline", Args: cobra.MinimumNArgs(1),
		Long: `Read what 'bench --json' or 'bench --csv' has saved. With --baseline, exit with 1 if a case has a lower
rate, a higher median latency or more errors than there. Repeats of a case count by their mean.`,
		Example: "  lnetd report today.json --baseline accepted.json --html today.html",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if !(f.tolerance >= 0 && f.tolerance < 100) || (cmd.Flags().Changed("tolerance") && len(f.baselines) == 0) {
				return cmdline.Usagef("--tolerance needs --baseline, and goes from 0 to below 100")
			}
			if slices.Contains(slices.Concat(paths, f.baselines), f.html) && f.html != toStdout {
				return cmdline.Usagef("--html would overwrite the results in %s", f.html)
			}
			return a.report(&f, paths)
		},
	}
	cmd.Flags().StringArrayVar(&f.baselines, "baseline", nil, "a `FILE` of results to compare with; may be repeated")
	cmd.Flags().Float64Var(&f.tolerance, "tolerance", 10, "by how many `PERCENT` a figure may be worse, beyond the spread of the runs")
	cmd.Flags().StringVar(&f.html, "html", "", "write one self-contained page to a `FILE`")
	return cmd
}

func (a *app) readResults(paths []string) (all []report.Record, err error) {
	for _, path := range paths {
		file := io.NopCloser(a.In)
		if path != "-" {
			if file, err = os.Open(path); err != nil {
				return nil, err
			}
		}
		records, err := report.Read(file)
		if err = errors.Join(err, file.Close()); err != nil {
			return nil, fmt.Errorf("%s: %w", plain.Line(path), err)
		}
		all = append(all, records...)
	}
	return all, nil
}

func (a *app) report(f *savedFlags, paths []string) error {
	records, err := a.readResults(paths)
	if err != nil {
		return err
	}
	var comparisons []report.Comparison
	if len(f.baselines) > 0 {
		if comparisons, err = a.compare(records, f); err != nil {
			return err
		}
	}
	switch {
	case f.html == toStdout:
	case comparisons != nil:
		cmdline.Present(a.App, report.ComparisonTable(comparisons), comparisons...)
	case a.JSON:
		cmdline.PrintJSON(a.App, records...)
	default:
		a.printRecords(records)
	}
	err = a.save(f.html, func(w io.Writer) error { return report.WriteHTML(w, records, comparisons...) })
	if worse := slices.DeleteFunc(slices.Clone(comparisons), func(c report.Comparison) bool { return c.Verdict == report.Pass }); len(worse) > 0 {
		err = errors.Join(err, fmt.Errorf("%d of %d figures are worse than the baseline, the first in %s", len(worse), len(comparisons), plain.Line(worse[0].Name)))
	}
	return err
}

func (a *app) compare(records []report.Record, f *savedFlags) ([]report.Comparison, error) {
	baseline, err := a.readResults(f.baselines)
	if err != nil {
		return nil, err
	}
	comparisons, unmatched := report.Compare(records, baseline, f.tolerance)
	for _, line := range report.Abridge(unmatched) {
		a.Notef("warning: %s", line)
	}
	if len(comparisons) == 0 {
		return nil, errors.New("the baseline has none of these cases: run both with the same transport, --op, --size, --concurrency and --check")
	}
	return comparisons, nil
}

func (a *app) printRecords(records []report.Record) {
	header := report.BenchHeader()
	for _, r := range records {
		if !r.Is(bench.KindPair) {
			a.Printf("%s%s", header, report.BenchRow(&r))
			header = ""
		}
	}
	for _, h := range report.HeatMaps(records) {
		a.Printf("%s\n", h.Text())
	}
	for _, failure := range report.Abridge(report.Failures(records)) {
		a.Printf("%s %s\n", report.Fail, plain.Line(failure))
	}
}
