package config

import (
	"regexp"
	"strings"
)

// Private begins a key that lnetctl would refuse. To lnetctl the line is a comment.
const Private = "# lnetd-only: "

var privateLine = regexp.MustCompile(`^([ \t]*)` + Private + `([a-z0-9_]+: )`)

// uncoverPrivate turns such comments into keys, and records their lines.
func (r *reader) uncoverPrivate(text string) string {
	if !strings.Contains(text, Private) {
		return text
	}
	var uncovered strings.Builder
	number := 0
	for line := range strings.Lines(text) {
		number++
		if privateLine.MatchString(line) {
			r.private[r.at(number)] = true
			line = privateLine.ReplaceAllString(line, "$1$2")
		}
		uncovered.WriteString(line)
	}
	return uncovered.String()
}

// warnUnlessPrivate is for a key that only lnetd has.
func (r *reader) warnUnlessPrivate(p pair) {
	if !r.private[p.key.At] {
		r.warnf(p.key.At, "only lnetd knows `%s` here, and lnetctl 2.17 refuses the file: put `%s` before it", p.written, Private)
	}
}
