package report

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

const topRow = "%-8s  %10s  %10s  %10s  %9s  %9s  %9s  %7s  %7s  %7s  %5s%s\n"

func mib(f activity.Flow) string { return Figure(f.Bytes / (1 << 20)) }

// TopHeader returns the line above those of [TopRow].
func TopHeader() string {
	return fmt.Sprintf(topRow, "TIME", "SENT MiB/s", "RECV MiB/s", "ROUT MiB/s", "SENT/s", "RECV/s", "ROUTED/s", "DROPS/s", "ERRS/s", "WAITING", "SICK", "")
}

// TopRow returns a frame as one line.
func TopRow(f *activity.Frame) string {
	return fmt.Sprintf(topRow, f.Time.Format(time.TimeOnly), mib(f.Sent), mib(f.Received), mib(f.Routed), Figure(f.Sent.Messages), Figure(f.Received.Messages),
		Figure(f.Routed.Messages), Figure(f.Dropped.Messages), Figure(f.Errors), strconv.Itoa(f.Waiting), strconv.Itoa(f.Sick), DrainNote(f))
}

// DrainNote returns the words to add to a line for a router that is out of service, or none.
func DrainNote(f *activity.Frame) string {
	if f.Router == "" || f.Router == "on" {
		return ""
	}
	return "  router " + f.Router
}

func formatPast(at, now time.Time) string {
	switch {
	case at.IsZero():
		return "-"
	case now.Sub(at) < 12*time.Hour:
		return at.Format(time.TimeOnly)
	}
	return at.Format(time.DateTime)
}

// Section is a table of the live view. Its first row is the heading.
type Section struct {
	Rows [][]string
	// Alarms holds the numbers of the rows that need attention.
	Alarms map[int]bool
}

func newSection(heading ...string) *Section { return &Section{[][]string{heading}, map[int]bool{}} }

func (s *Section) add(alarm bool, cells ...string) {
	s.Alarms[len(s.Rows)] = alarm
	s.Rows = append(s.Rows, cells)
}

func formatLevel(l credits.Level) string { return fmt.Sprintf("%d/%d", l.Available, l.Max) }

func formatHealth(health int, up bool) string {
	if !up {
		return "down"
	}
	return DashIf(health == activity.Unknown, strconv.Itoa(health))
}

func trafficCells(t *activity.Traffic) []string {
	if t == nil {
		return []string{"-", "-", "-"}
	}
	return []string{DashIf(t.BytesUnknown, mib(t.Sent)), DashIf(t.BytesUnknown, mib(t.Received)), Figure(t.Sent.Messages + t.Received.Messages)}
}

func useCells(u kernel.Use) []string {
	return []string{Figure(u.Read / (1 << 20)), Figure(u.Written / (1 << 20)), Figure(u.Requests)}
}

func userSection(title string, users []kernel.User) *Section {
	s := newSection(title, "READ MiB/s", "WRITE MiB/s", "RPC/s")
	for _, u := range users {
		s.add(false, append([]string{u.Name}, useCells(u.Use)...)...)
	}
	return s
}

func targetSection(targets []kernel.Target) *Section {
	s := newSection("TARGET", "STATE", "SERVER", "IN FLIGHT", "READ MiB/s", "WRITE MiB/s", "RPC/s")
	for _, t := range targets {
		s.add(!t.Works || t.Timeouts > 0, append([]string{t.Name, t.State, t.Server.String(), strconv.Itoa(t.InFlight)}, useCells(t.Use)...)...)
	}
	return s
}

// TopSections returns the tables of a frame that have rows, the most important first.
func TopSections(f *activity.Frame) (sections []*Section) {
	node := newSection("NODE", "SENT", "RECEIVED", "ROUTED", "DROPPED")
	node.add(false, "MiB/s", mib(f.Sent), mib(f.Received), mib(f.Routed), mib(f.Dropped))
	node.add(f.Dropped.Messages > 0, "messages/s", Figure(f.Sent.Messages), Figure(f.Received.Messages), Figure(f.Routed.Messages), Figure(f.Dropped.Messages))
	interfaces := newSection("INTERFACE", "HEALTH", "CREDITS", "LOWEST", "TX MiB/s", "RX MiB/s", "MSG/s", "LOST/s")
	for _, i := range f.Interfaces {
		cells := []string{i.NID.String(), formatHealth(i.Health, i.Up), formatLevel(i.Credits), strconv.Itoa(i.Credits.Min)}
		lost := DashIf(i.Packets == 0, Figure(i.Lost))
		interfaces.add(!i.Up || i.Credits.Available < 0 || i.Lost > 0, slices.Concat(cells, trafficCells(i.Traffic), []string{lost})...)
	}
	pools := newSection("ROUTER BUFFERS", "FREE", "LOWEST")
	for i, pool := range f.Pools[:min(len(f.Pools), len(activity.PoolNames))] {
		pools.add(pool.Available < 0, activity.PoolNames[i], formatLevel(pool), strconv.Itoa(pool.Min))
	}
	routes := newSection("ROUTE DOWN", "GATEWAY")
	for _, r := range f.Routes {
		if !r.Up && len(routes.Rows) <= mostListed {
			routes.add(true, r.Net.String(), r.Gateway.String())
		}
	}
	sickest := newSection("SICKEST PEERS", "HEALTH", "FAILED/s", "RETRANS/s", "FAILED AT", "LAST FAILURE")
	for _, p := range f.Sickest {
		sickest.add(true, p.NID.String(), formatHealth(p.Health, !p.Down), Figure(p.Failed()), Figure(p.Retransmits), formatPast(p.LastFailureAt, f.Time), p.LastFailure)
	}
	busiest := newSection("BUSIEST PEERS", "CREDITS", "QUEUED KiB", "RTT", "SEND TIME", "TX MiB/s", "RX MiB/s", "MSG/s")
	for _, p := range f.Busiest {
		cells := []string{p.NID.String(), formatLevel(p.Credits), Figure(float64(p.QueuedBytes) / 1024), FormatRTT(p.RTT), FormatRTT(p.Probed.Latency())}
		busiest.add(p.Credits.Available < 0, append(cells, trafficCells(p.Traffic)...)...)
	}
	unprobed := newSection("NO BYTES FOR PEERS")
	if f.Unprobed != "" {
		unprobed.add(false, f.Unprobed)
	}
	for _, s := range []*Section{node, interfaces, pools, routes, sickest, targetSection(f.Targets), userSection("BUSIEST CLIENTS", f.Clients), userSection("BUSIEST JOBS", f.Jobs), busiest, unprobed} {
		if len(s.Rows) > 1 {
			sections = append(sections, s)
		}
	}
	return sections
}

// FormatRTT writes a round trip as one word, and an unknown one as a dash.
func FormatRTT(rtt time.Duration) string {
	return DashIf(rtt == 0, rtt.Round(time.Microsecond).String())
}
