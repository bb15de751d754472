package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/base/plain"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
)

type savedFlags struct {
	baselines []string
	tolerance cmdline.Percent
	html      string
}

func (a *app) reportCommand() *cobra.Command {
	f := savedFlags{tolerance: 10}
	cmd := &cobra.Command{
		Use: "report FILE...", Short: "Judge and draw saved bench results again, and compare them with a baseline", Args: cobra.MinimumNArgs(1),
		Long: `Read what 'bench --json' or 'bench --csv' has saved, also among a batch job's other output, and exit with
its verdict: 1 if anything failed, and 3 if the run did not finish. With --baseline, a case also fails if it has a
lower rate, a higher median latency or more errors than there. Repeats of a case count by their mean.`,
		Example: "  lnetd report today.json --baseline accepted.json --html today.html",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if f.tolerance == 100 || (cmd.Flags().Changed("tolerance") && len(f.baselines) == 0) {
				return cmdline.Usagef("--tolerance needs --baseline, and goes from 0 to below 100")
			}
			inputs := slices.Concat(paths, f.baselines)
			if slices.Contains(inputs, "-") {
				inputs = append(inputs, "/dev/stdin")
			}
			if err := checkOutputs([]string{f.html}, inputs); err != nil {
				return err
			}
			return a.report(&f, paths)
		},
	}
	cmd.Flags().StringArrayVar(&f.baselines, "baseline", nil, "a `FILE` of results to compare with; may be repeated")
	cmd.Flags().Var(&f.tolerance, "tolerance", "by how much a figure may be worse, beyond the spread of the runs")
	cmd.Flags().StringVar(&f.html, "html", "", "write one self-contained page to a `FILE`")
	return cmd
}

func (a *app) readResults(paths []string) (all report.Evidence, err error) {
	for _, path := range paths {
		file := io.NopCloser(a.In)
		if path != "-" {
			if file, err = os.Open(path); err != nil {
				return all, err
			}
		}
		read, err := report.Read(file)
		if err = errors.Join(err, file.Close()); err != nil {
			return all, fmt.Errorf("%s: %w", plain.Line(path), err)
		}
		if len(read.Skipped) > 0 {
			a.Notef("note: %s: these lines hold no result, and are skipped: %s", path, report.JoinAbridged(read.Skipped))
		}
		for _, line := range read.Damaged {
			all.Damage = append(all.Damage, fmt.Sprintf("%s: the result on line %d is cut or garbled, and is left out", path, line))
		}
		all.Records = append(all.Records, read.Records...)
	}
	return all, nil
}

func (a *app) report(f *savedFlags, paths []string) error {
	evidence, err := a.readResults(paths)
	if err != nil {
		return err
	}
	if len(f.baselines) > 0 {
		baseline, err := a.readResults(f.baselines)
		if err != nil {
			return err
		}
		evidence.Damage = append(evidence.Damage, baseline.Damage...)
		if evidence.Comparisons, err = report.Compare(evidence.Records, baseline.Records, float64(f.tolerance)); err != nil {
			return err
		}
	}
	assessment := report.Assess(evidence)
	unsaved := a.save(f.html, func(w io.Writer) error { return report.WriteHTML(w, assessment) })
	switch {
	case f.html == toStdout:
	case evidence.Comparisons != nil:
		cmdline.Present(a.App, report.ComparisonTable(evidence.Comparisons), evidence.Comparisons...)
	case a.JSON:
		cmdline.PrintJSON(a.App, assessment.Summarized()...)
	default:
		a.printRecords(evidence.Records)
	}
	a.present(assessment, f.html != toStdout && !a.JSON, true)
	return cmp.Or(unsaved, cmdline.EndWith(assessment.Verdict))
}

func (a *app) printRecords(records []report.Record) {
	header := report.BenchHeader()
	for _, r := range records {
		if !r.IsOfPair() {
			a.Printf("%s%s", header, report.BenchRow(&r))
			header = ""
		}
	}
}
