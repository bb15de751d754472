package report

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lnetd/lnetd/nid"
)

// columnOrder names each column after its field in JSON. New columns go last, since scripts count them.
var columnOrder = strings.Fields(`
	transport op size concurrency check seconds ops bytes mib_per_s ops_per_s p50_us p99_us p999_us max_us
	cpu_seconds errors keys from to first_error retries kind time version command from_host host clients servers
	spread line_share mean_latency_us interface mtu mbit_per_s credits peer_credits conns_per_peer
	verdict thresholds summary busy_poll stack run planned untested packets losses cpu_limit rails rails_seen
	from_mtu from_mbit_per_s from_firmware from_nids from_pings from_late
	to_mtu to_mbit_per_s to_firmware to_nids to_pings to_late`)

// partColumns has the parts of a record whose fields get a column each, and the pattern of those columns' names.
var partColumns = map[string]string{"Latency": "%s_us", "Link": "%s", "FromPort": "from_%s", "ToPort": "to_%s"}

// formulaMarks make a spreadsheet run a cell that begins with one.
const formulaMarks = "=+-@\t\r"

// column is one field of a record, as a cell.
type column struct {
	path     []int // from the record to the field
	decimals int
}

var columns = columnsByName()

func columnsByName() map[string]column {
	byName := map[string]column{}
	add := func(pattern string, field reflect.StructField, path []int) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		c := column{path: path}
		if name == "spread" || name == "line_share" {
			c.decimals = 4
		} else if field.Type.Kind() == reflect.Float64 {
			c.decimals = 3
		}
		byName[fmt.Sprintf(pattern, name)] = c
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Record]()) {
		if pattern, isPart := partColumns[field.Name]; isPart {
			for inner := range field.Type.Elem().Fields() {
				add(pattern, inner, slices.Concat(field.Index, inner.Index))
			}
		} else if !field.Anonymous {
			add("%s", field, field.Index)
		}
	}
	return byName
}

func (c column) write(r *Record) string {
	field, err := reflect.ValueOf(r).Elem().FieldByIndexErr(c.path)
	if err != nil { // the record lacks that part
		return ""
	}
	switch value := field.Interface().(type) {
	case float64:
		return strconv.FormatFloat(value, 'f', c.decimals, 64)
	case int, uint64, bool, []Threshold, *Summary:
		text, _ := json.Marshal(value) // it has only words and finite numbers
		return strings.TrimPrefix(string(text), "null")
	case nid.NID:
		text, _ := value.MarshalText() // it cannot fail
		return string(text)
	case time.Time:
		if value.IsZero() {
			return ""
		}
		return value.Format(time.RFC3339)
	}
	if strings.IndexAny(field.String(), formulaMarks) == 0 {
		return "'" + field.String()
	}
	return field.String()
}

// read takes a cell that is not empty. It makes the part that has the field, if the record lacks it.
func (c column) read(r *Record, cell string) (err error) {
	field := reflect.ValueOf(r)
	for _, step := range c.path {
		if field.Kind() == reflect.Pointer && field.IsNil() {
			field.Set(reflect.New(field.Type().Elem()))
		}
		field = reflect.Indirect(field).Field(step)
	}
	switch target := field.Addr().Interface().(type) {
	case *int, *uint64, *float64:
		var value float64
		if json.Unmarshal([]byte(cell), &value) != nil || value < 0 { // unlike ParseFloat, this refuses NaN
			return errors.New("write only a number, with no marks between its thousands, and one decimal mark for the whole row")
		}
		field.Set(reflect.ValueOf(value).Convert(field.Type()))
	case *bool:
		*target, err = strconv.ParseBool(strings.ToLower(cell))
		if err != nil {
			return errors.New("write true or false")
		}
	case *[]Threshold, **Summary:
		err = json.Unmarshal([]byte(cell), target)
	case *nid.NID:
		err = target.UnmarshalText([]byte(strings.ToLower(cell)))
	case *time.Time:
		*target, err = parseTime(cell)
	default:
		if cell[0] == '\'' && strings.IndexAny(cell, formulaMarks) == 1 {
			cell = cell[1:]
		}
		field.SetString(cell)
	}
	return err
}

// parseTime allows for a spreadsheet, which may drop the zone and the seconds.
func parseTime(cell string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.Parse(layout, strings.Replace(strings.ToUpper(cell), " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("write it like 2026-01-31 17:45:00, since other orders of day and month are ambiguous")
}

// WriteCSV writes a header, and a row for each record.
func WriteCSV(w io.Writer, records []Record) error {
	rows := [][]string{columnOrder}
	for i := range records {
		var row []string
		for _, name := range columnOrder {
			row = append(row, columns[name].write(&records[i]))
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(w).WriteAll(rows)
}
