package config

import (
	"slices"
	"strings"
)

// logicalLine is one or more lines of a file, joined.
type logicalLine struct {
	Word
	// tails has, for each later line, the length of the text from its start on. They descend.
	tails []int
}

// positionOf returns where a suffix of the text begins.
func (l logicalLine) positionOf(suffix string) Position {
	later, _ := slices.BinarySearchFunc(l.tails, len(suffix)-1, func(tail, length int) int { return length - tail })
	return Position{l.At.File, l.At.Line + later}
}

// logicalLines joins the lines that end in a backslash, and leaves out comments and blank lines.
func (r *reader) logicalLines(text string) (lines []logicalLine) {
	var (
		joined strings.Builder
		breaks []int
	)
	number := 0
	for line := range strings.Lines(text + "\n\n") {
		number++
		body, continues := strings.CutSuffix(strings.TrimRight(line, " \t\n"), `\`)
		if continues && !strings.HasSuffix(line, "\\\n") {
			r.warnf(r.at(number), "a blank follows the backslash, so stock tools do not join the next line: remove it")
		}
		joined.WriteString(body)
		if continues {
			breaks = append(breaks, joined.Len())
			continue
		}
		switch whole := strings.TrimSpace(joined.String()); {
		case strings.HasPrefix(whole, "#") && len(breaks) > 0 && modprobeStart.MatchString(strings.TrimSpace(body)):
			r.warnf(r.at(number), "the comment above ends in a backslash, which hides this line: remove the backslash")
		case whole != "" && whole[0] != '#':
			end := len(strings.TrimRight(joined.String(), " \t"))
			for i := range breaks {
				breaks[i] = end - breaks[i]
			}
			lines = append(lines, logicalLine{Word{r.at(number - len(breaks)), whole}, breaks})
		}
		joined.Reset()
		breaks = nil
	}
	return lines
}
