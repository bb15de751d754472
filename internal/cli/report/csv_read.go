package report

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

var (
	number       = regexp.MustCompile(`^\s*\d[\d.,]*\s*$`)
	resultsWord  = regexp.MustCompile(`(?i)^\s*(?:tcp|o2ib|write|read|ping)\s*$`)
	decimalPoint = regexp.MustCompile(`^\s*\d+\.\d+\s*$`)
	decimalComma = regexp.MustCompile(`^\d+,\d+$`)
)

// readCSV takes the text from its header on, which is on the given line of the file.
func (f *File) readCSV(text string, separator rune, firstLine int) error {
	rows := csv.NewReader(strings.NewReader(text))
	rows.Comma, rows.FieldsPerRecord = separator, -1
	var header []string
	for width := 0; ; { // of the last result, since a spreadsheet may leave out empty cells at the end
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		syntax, isGarbled := errors.AsType[*csv.ParseError](err)
		line := firstLine - 1
		if isGarbled {
			line += syntax.StartLine
		} else {
			inText, _ := rows.FieldPos(0)
			line += inText
		}
		isUnended := int(rows.InputOffset()) == len(text) && !strings.HasSuffix(text, "\n")
		isResult := slices.ContainsFunc(row, number.MatchString) && slices.ContainsFunc(row, resultsWord.MatchString)
		switch {
		case slices.ContainsFunc(row, func(cell string) bool { return columnName(cell) == rateColumn }): // also where files were joined
			header, width, err = row, len(row), nil
		case isGarbled && (isResult || syntax.Line > syntax.StartLine), isUnended && len(row) < width && isResult:
			err = f.damage(line)
		case !isResult:
			err = nil
			if isGarbled || strings.TrimSpace(strings.Join(row, "")) != "" {
				f.Skipped = append(f.Skipped, line)
			}
		default:
			var r Record
			r, err = readRow(header, row)
			switch {
			case err == nil:
				f.Records = append(f.Records, r)
				width = len(row)
			case len(row) < width: // a short row that cannot be read was cut
				err = f.damage(line)
			default:
				err = fmt.Errorf("line %d: %w", line, err)
			}
		}
		if err != nil {
			return err
		}
	}
}

var nameSeparators = strings.NewReplacer(" ", "_", "-", "_")

func columnName(cell string) string {
	return nameSeparators.Replace(strings.ToLower(strings.TrimSpace(cell)))
}

// readRow takes a comma for the decimal mark, unless the row also has points: then it may separate thousands.
func readRow(header, row []string) (r Record, err error) {
	if len(row) > len(header) && strings.Join(row[len(header):], "") != "" {
		return r, fmt.Errorf("the row has %d cells, and the header %d", len(row), len(header))
	}
	given, hasPoints := map[string]bool{}, slices.ContainsFunc(row, decimalPoint.MatchString)
	for i, cell := range row[:min(len(row), len(header))] {
		name, cell := columnName(header[i]), strings.TrimSpace(cell)
		c, isKnown := columns[name]
		if !isKnown || cell == "" {
			continue
		}
		value := cell
		if c.decimals > 0 && !hasPoints && decimalComma.MatchString(cell) {
			value = strings.Replace(cell, ",", ".", 1)
		}
		if err := c.read(&r, value); err != nil {
			return r, fmt.Errorf("%s is %q: %w", name, cell, err)
		}
		given[name] = true
	}
	return r, r.complete(func(name string) bool { return given[name] })
}
