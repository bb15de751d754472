package report

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/lnetd/lnetd/bench"
)

// asText keeps a spreadsheet from running a cell as a formula.
func asText(cell string) string {
	if cell != "" && strings.ContainsRune("=+-@\t\r", rune(cell[0])) {
		return "'" + cell
	}
	return cell
}

// WriteCSV writes a header, and a record for each result.
func WriteCSV(w io.Writer, results []bench.Result) error {
	records := [][]string{strings.Fields("transport op size concurrency check seconds ops bytes mib_per_s ops_per_s p50_us p99_us p999_us max_us cpu_seconds errors keys from to first_error retries")}
	decimal := func(v float64) string { return strconv.FormatFloat(v, 'f', 3, 64) }
	for _, r := range results {
		latencies := make([]string, 4)
		if l := r.Latency; l != nil {
			latencies = []string{decimal(l.P50), decimal(l.P99), decimal(l.P999), decimal(l.Max)}
		}
		from, _ := r.From.MarshalText()
		to, _ := r.To.MarshalText()
		record := append([]string{
			r.Transport, string(r.Op), fmt.Sprint(r.Size), fmt.Sprint(r.Concurrency), string(r.Check), decimal(r.Seconds),
			fmt.Sprint(r.Ops), fmt.Sprint(r.Bytes), decimal(r.MiBPerS), decimal(r.OpsPerS),
		}, latencies...)
		records = append(records, append(record, decimal(r.CPUSeconds), fmt.Sprint(r.Errors), r.Keys, string(from), string(to), asText(r.FirstError), fmt.Sprint(r.Retries)))
	}
	return csv.NewWriter(w).WriteAll(records)
}
