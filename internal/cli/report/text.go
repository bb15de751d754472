// Package report judges, saves, reads and compares results, and draws them as tables, heat maps and an HTML page.
package report

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/plain"
	"github.com/lnetd/lnetd/nid"
)

const (
	benchRow = "%-9s  %-5s  %7s  %4s  %-6s  %9s  %9s  %9s  %9s  %9s  %9s  %5s  %6s  %-7s\n"
	// mostListed bounds a list of failures or suspects, of which a matrix can have thousands.
	mostListed = 10
)

// BenchHeader returns the line above those of [BenchRow].
func BenchHeader() string {
	return fmt.Sprintf(benchRow, "TRANSPORT", "OP", "SIZE", "CONC", "CHECK", "MiB/s", "RPC/s", "p50 us", "p99 us", "p99.9 us", "max us", "CPU s", "ERRORS", "VERDICT")
}

// BenchRow returns a result as a line with columns of fixed widths, so that it can be printed before the next is known.
// A part of a case is named after the last column.
func BenchRow(r *Record) string {
	l := latencyOf(r)
	row := fmt.Sprintf(benchRow, r.Transport, r.Op, FormatSize(r.Size), strconv.Itoa(r.Concurrency), r.Check, Figure(r.MiBPerS), Figure(r.OpsPerS),
		Figure(l.P50), Figure(l.P99), Figure(l.P999), Figure(l.Max), Figure(r.CPUSeconds), strconv.FormatUint(r.Errors, 10), r.Verdict)
	return plain.Line(strings.TrimRight(strings.TrimSuffix(row, "\n")+"  "+r.part(), " ")) + "\n"
}

// FormatSize writes a size as the command line takes it, and 0 as a dash.
func FormatSize(size int) string {
	switch {
	case size == 0:
		return "-"
	case size%(1<<20) == 0:
		return fmt.Sprintf("%dM", size>>20)
	case size%(1<<10) == 0:
		return fmt.Sprintf("%dK", size>>10)
	}
	return strconv.Itoa(size)
}

// CaseName names a case, as in "write 1M x8".
func CaseName(c bench.Case) string {
	return strings.Replace(fmt.Sprintf("%s %s x%d", c.Op, FormatSize(c.Size), c.Concurrency), " - ", " ", 1)
}

// DashIf returns a table's cell: the text, or a dash if there is no value.
func DashIf(isMissing bool, text string) string {
	if isMissing {
		return "-"
	}
	return text
}

func formatShare(share float64) string { return DashIf(share == 0, fmt.Sprintf("%.0f%%", 100*share)) }

// Figure shows at least three digits.
func Figure(v float64) string {
	switch {
	case v == 0:
		return "-"
	case v < 10:
		return strconv.FormatFloat(v, 'f', 2, 64)
	case v < 100:
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	return strconv.FormatFloat(v, 'f', 0, 64)
}

func latencyOf(r *Record) bench.Latency { return *cmp.Or(r.Latency, &bench.Latency{}) }

// Table aligns rows of cells.
func Table(rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		line := make([]string, len(cells))
		for i, cell := range cells {
			line[i] = plain.Line(cell)
		}
		_, _ = io.WriteString(w, strings.Join(line, "\t")+"\n") // to memory
	}
	_ = w.Flush()
	return text.String()
}

// Abridge shortens a list to the length that all reports use.
func Abridge(lines []string) []string { return plain.Abridge(lines, mostListed) }

// JoinAbridged is [Abridge] for a list in a sentence.
func JoinAbridged[T string | int | nid.NID](items []T) string {
	var words []string
	for _, item := range items {
		words = append(words, fmt.Sprint(item))
	}
	return strings.Join(Abridge(words), ", ")
}
