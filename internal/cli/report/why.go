package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/lnetd/lnetd/internal/base/plain"
	"github.com/lnetd/lnetd/internal/diag/why"
)

func when(i *why.Incident) string {
	switch start, end := i.Start.Format(time.DateTime), i.End.Format(time.DateTime); {
	case i.Start.IsZero() && i.Uptime > 0:
		return fmt.Sprintf("%.0f s after boot: ", i.Uptime)
	case i.Start.IsZero():
		return ""
	case start == end:
		return start + ": "
	default:
		return start + " to " + strings.TrimPrefix(end, i.Start.Format(time.DateOnly+" ")) + ": "
	}
}

// Incident lays an incident out for a terminal.
func Incident(i *why.Incident) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s%s (fault: %s)\n", when(i), i.Kind, i.Where)
	row := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&text, "    %-9s %s\n", label, plain.Line(value))
		}
	}
	row("hosts:", JoinAbridged(i.Hosts))
	row("peers:", JoinAbridged(i.Peers))
	row("targets:", JoinAbridged(i.Targets))
	label := "evidence:"
	for _, line := range i.Evidence {
		row(label, line)
		label = ""
	}
	row("cause:", i.Cause)
	row("advice:", i.Advice)
	return text.String() + "\n"
}

// Findings sums up an inquiry in one line.
func Findings(incidents int, t *why.Tally) string {
	text := fmt.Sprint(incidents, " incidents")
	if incidents < 2 {
		text = []string{"no incident", "1 incident"}[incidents]
	}
	text += fmt.Sprintf("; lines read: %d, from Lustre: %d, not known: %d", t.Lines, t.Lustre, t.Unknown)
	if t.Skipped > 0 {
		text += fmt.Sprint(", left out by the kernel: ", t.Skipped)
	}
	if t.Damaged > 0 {
		text += fmt.Sprint(", cut short in the recording: ", t.Damaged)
	}
	if t.Unknown > 0 {
		text += "; the first that is not known: " + t.FirstUnknown
	}
	return text
}
