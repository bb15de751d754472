package report

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/nid"
)

// column is one field of a record, as a cell. New columns go last, since scripts count them.
type column struct {
	name        string
	write       func(*Record) string
	read        func(*Record, string) error // it gets no empty cell
	hasDecimals bool
}

// formulaMarks make a spreadsheet run a cell that begins with one.
const formulaMarks = "=+-@\t\r"

func textColumn[T ~string](name string, field func(*Record) *T) column {
	write := func(r *Record) string {
		cell := string(*field(r))
		if strings.IndexAny(cell, formulaMarks) == 0 {
			return "'" + cell
		}
		return cell
	}
	return column{name, write, func(r *Record, cell string) error {
		if cell[0] == '\'' && strings.IndexAny(cell, formulaMarks) == 1 {
			cell = cell[1:]
		}
		*field(r) = T(cell)
		return nil
	}, false}
}

func numberColumn[T int | uint64 | float64](name string, decimals int, field func(*Record) *T) column {
	return column{name, func(r *Record) string { return strconv.FormatFloat(float64(*field(r)), 'f', decimals, 64) }, func(r *Record, cell string) error {
		var value float64
		if json.Unmarshal([]byte(cell), &value) != nil || value < 0 { // unlike ParseFloat, this refuses NaN
			return errors.New("write only a number, with no marks between its thousands, and one decimal mark for the whole row")
		}
		*field(r) = T(value)
		return nil
	}, decimals > 0}
}

func boolColumn(name string, field func(*Record) *bool) column {
	return column{name, func(r *Record) string { return strconv.FormatBool(*field(r)) }, func(r *Record, cell string) (err error) {
		if *field(r), err = strconv.ParseBool(strings.ToLower(cell)); err != nil {
			return errors.New("write true or false")
		}
		return nil
	}, false}
}

func nidColumn(name string, field func(*Record) *nid.NID) column {
	return column{name, func(r *Record) string {
		text, _ := field(r).MarshalText() // it cannot fail
		return string(text)
	}, func(r *Record, cell string) error { return field(r).UnmarshalText([]byte(strings.ToLower(cell))) }, false}
}

func jsonColumn[T []Threshold | *Summary](name string, field func(*Record) *T) column {
	return column{name, func(r *Record) string {
		text, _ := json.Marshal(field(r)) // it has only words and finite numbers
		return strings.TrimPrefix(string(text), "null")
	}, func(r *Record, cell string) error { return json.Unmarshal([]byte(cell), field(r)) }, false}
}

// within has columns written as empty while the record lacks a part, and makes the part for a cell that is not.
func within[T bench.Latency | bench.Link | bench.Port](part func(*Record) **T, columns ...column) []column {
	for i, c := range columns {
		columns[i].write = func(r *Record) string {
			if *part(r) == nil {
				return ""
			}
			return c.write(r)
		}
		columns[i].read = func(r *Record, cell string) error {
			*part(r) = cmp.Or(*part(r), new(T))
			return c.read(r, cell)
		}
	}
	return columns
}

var timeColumn = column{"time", func(r *Record) string {
	if r.Time.IsZero() {
		return ""
	}
	return r.Time.Format(time.RFC3339)
}, func(r *Record, cell string) (err error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04"} { // a spreadsheet may drop the zone and the seconds
		if r.Time, err = time.Parse(layout, strings.Replace(strings.ToUpper(cell), " ", "T", 1)); err == nil {
			return nil
		}
	}
	return errors.New("write it like 2026-01-31 17:45:00, since other orders of day and month are ambiguous")
}, false}

func portColumns(end string, port func(*Record) **bench.Port) []column {
	return within(port,
		numberColumn(end+"_mtu", 0, func(r *Record) *int { return &(*port(r)).MTU }),
		numberColumn(end+"_mbit_per_s", 0, func(r *Record) *int { return &(*port(r)).MbitPerS }),
		textColumn(end+"_firmware", func(r *Record) *string { return &(*port(r)).Firmware }),
		numberColumn(end+"_nids", 0, func(r *Record) *int { return &(*port(r)).NIDs }),
		numberColumn(end+"_pings", 0, func(r *Record) *int { return &(*port(r)).Pings }),
		numberColumn(end+"_late", 0, func(r *Record) *int { return &(*port(r)).Late }),
	)
}

var columns = slices.Concat([]column{
	textColumn("transport", func(r *Record) *string { return &r.Transport }),
	textColumn("op", func(r *Record) *bench.Op { return &r.Op }),
	numberColumn("size", 0, func(r *Record) *int { return &r.Size }),
	numberColumn("concurrency", 0, func(r *Record) *int { return &r.Concurrency }),
	textColumn("check", func(r *Record) *bench.Check { return &r.Check }),
	numberColumn("seconds", 3, func(r *Record) *float64 { return &r.Seconds }),
	numberColumn("ops", 0, func(r *Record) *uint64 { return &r.Ops }),
	numberColumn("bytes", 0, func(r *Record) *uint64 { return &r.Bytes }),
	numberColumn("mib_per_s", 3, func(r *Record) *float64 { return &r.MiBPerS }),
	numberColumn("ops_per_s", 3, func(r *Record) *float64 { return &r.OpsPerS }),
}, within(func(r *Record) **bench.Latency { return &r.Latency },
	numberColumn("p50_us", 3, func(r *Record) *float64 { return &r.Latency.P50 }),
	numberColumn("p99_us", 3, func(r *Record) *float64 { return &r.Latency.P99 }),
	numberColumn("p999_us", 3, func(r *Record) *float64 { return &r.Latency.P999 }),
	numberColumn("max_us", 3, func(r *Record) *float64 { return &r.Latency.Max }),
), []column{
	numberColumn("cpu_seconds", 3, func(r *Record) *float64 { return &r.CPUSeconds }),
	numberColumn("errors", 0, func(r *Record) *uint64 { return &r.Errors }),
	textColumn("keys", func(r *Record) *string { return &r.Keys }),
	nidColumn("from", func(r *Record) *nid.NID { return &r.From }),
	nidColumn("to", func(r *Record) *nid.NID { return &r.To }),
	textColumn("first_error", func(r *Record) *string { return &r.FirstError }),
	numberColumn("retries", 0, func(r *Record) *uint64 { return &r.Retries }),
	textColumn("kind", func(r *Record) *bench.Kind { return &r.Kind }),
	timeColumn,
	textColumn("version", func(r *Record) *string { return &r.Version }),
	textColumn("command", func(r *Record) *string { return &r.Command }),
	textColumn("from_host", func(r *Record) *string { return &r.FromHost }),
	textColumn("host", func(r *Record) *string { return &r.Host }),
	numberColumn("clients", 0, func(r *Record) *int { return &r.Clients }),
	numberColumn("servers", 0, func(r *Record) *int { return &r.Servers }),
	numberColumn("spread", 4, func(r *Record) *float64 { return &r.Spread }),
	numberColumn("line_share", 4, func(r *Record) *float64 { return &r.LineShare }),
	numberColumn("mean_latency_us", 3, func(r *Record) *float64 { return &r.MeanLatency }),
}, within(func(r *Record) **bench.Link { return &r.Link },
	textColumn("interface", func(r *Record) *string { return &r.Link.Interface }),
	numberColumn("mtu", 0, func(r *Record) *int { return &r.Link.MTU }),
	numberColumn("mbit_per_s", 0, func(r *Record) *int { return &r.Link.MbitPerS }),
	numberColumn("credits", 0, func(r *Record) *int { return &r.Link.Credits }),
	numberColumn("peer_credits", 0, func(r *Record) *int { return &r.Link.PeerCredits }),
	numberColumn("conns_per_peer", 0, func(r *Record) *int { return &r.Link.ConnsPerPeer }),
), []column{
	textColumn("verdict", func(r *Record) *string { return &r.Verdict }),
	jsonColumn("thresholds", func(r *Record) *[]Threshold { return &r.Thresholds }),
	jsonColumn("summary", func(r *Record) **Summary { return &r.Summary }),
}, within(func(r *Record) **bench.Link { return &r.Link },
	boolColumn("busy_poll", func(r *Record) *bool { return &r.Link.BusyPoll }),
), []column{
	textColumn("stack", func(r *Record) *bench.Stack { return &r.Stack }),
	textColumn("run", func(r *Record) *string { return &r.Run }),
	numberColumn("planned", 0, func(r *Record) *int { return &r.Planned }),
	textColumn("untested", func(r *Record) *string { return &r.Untested }),
	numberColumn("packets", 0, func(r *Record) *uint64 { return &r.Packets }),
	numberColumn("losses", 0, func(r *Record) *uint64 { return &r.Losses }),
	nidColumn("cpu_limit", func(r *Record) *nid.NID { return &r.CPULimit }),
	textColumn("rails", func(r *Record) *string { return &r.Rails }),
	boolColumn("rails_seen", func(r *Record) *bool { return &r.RailsSeen }),
}, portColumns("from", func(r *Record) **bench.Port { return &r.FromPort }), portColumns("to", func(r *Record) **bench.Port { return &r.ToPort }))

// WriteCSV writes a header, and a row for each record.
func WriteCSV(w io.Writer, records []Record) error {
	rows := make([][]string, 1+len(records))
	for _, c := range columns {
		rows[0] = append(rows[0], c.name)
		for i := range records {
			rows[1+i] = append(rows[1+i], c.write(&records[i]))
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}
