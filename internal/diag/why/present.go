package why

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/diag/recording"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// lookTime is between the two samples of the present.
const lookTime = 2 * time.Second

// Host describes an inquiry into the machine that the program runs on.
type Host struct {
	Name   string
	Kernel kernel.Host
	// Recording is a folder, or empty.
	Recording string
	// From is the start of the time that is asked about.
	From time.Time
}

// gathering collects a host's clues from sources that overlap, and are not in one order.
type gathering struct {
	*Inquiry
	clues       []clue
	connections []*lnd.Event // the kernel's that failed
	seen        set[lineKey]
	devices     map[string]nid.NID // LNet's
	// covers is from when on no line of the kernel's log is missing.
	covers time.Time
}

type lineKey struct {
	boot   string
	number uint64
}

func (q *Inquiry) gather() *gathering { return &gathering{Inquiry: q, devices: map[string]nid.NID{}} }

// ReadHost reads a recording, the kernel's log and its targets' histories, and looks at the present.
// Each error in blind is a source of the kernel's that could not be seen. After any error, the other sources still count.
func (q *Inquiry) ReadHost(ctx context.Context, h Host) (blind []error, err error) {
	g := q.gather()
	var recorded recording.Entry
	if h.Recording != "" {
		recorded, err = g.readRecording(h.Recording)
	}
	blind = []error{g.look(ctx, h.Kernel), g.readLog(h.Kernel)}
	if g.covers.After(h.From) && (recorded.Time.IsZero() || recorded.Time.After(h.From)) {
		blind = append(blind, fmt.Errorf("the kernel's log goes back only to %s; for earlier times run 'journalctl -k | lnetd why -'", g.covers.Format(time.DateTime)))
	}
	return blind, errors.Join(err, g.finish(h.Name))
}

// ReadRecording reads only a recording, which may be another host's.
func (q *Inquiry) ReadRecording(folder string) error {
	g := q.gather()
	first, err := g.readRecording(folder)
	return errors.Join(err, g.finish(first.Host))
}

func (g *gathering) readRecording(folder string) (first recording.Entry, err error) {
	damaged, err := recording.Read(folder, func(e *recording.Entry) {
		if first.Time.IsZero() {
			first = *e
		}
		if e.Log != nil {
			g.addLine(*e.Log)
		}
		if e.Connection != nil && e.Connection.Name == recording.KernelFailure {
			g.connections = append(g.connections, e.Connection)
		}
		if e.Change == nil {
			return
		}
		if c, ok := clueOf(e.Time, e.Change); ok {
			g.clues = append(g.clues, c)
		}
	})
	g.Damaged += damaged
	return first, err
}

func (g *gathering) addSample(before, now *activity.Sample) {
	g.clues = append(g.clues, changes(before, now)...)
	for _, i := range now.Interfaces {
		g.devices[i.Device] = i.NID
	}
}

func (g *gathering) addLine(line kernel.LogLine) {
	id := lineKey{line.Boot, line.Number}
	if g.seen.has(id) {
		return
	}
	g.seen.add(id)
	g.Lines++
	if c, ok := g.interpret(line.Text); ok {
		c.at = line.Time
		g.clues = append(g.clues, c)
	}
}

func (g *gathering) readLog(h kernel.Host) error {
	log, err := h.OpenLog()
	if err != nil {
		return err
	}
	lines, err := log.Read()
	for _, line := range lines {
		g.addLine(line)
	}
	if len(lines) > 0 && lines[0].Number > 0 {
		g.covers = lines[0].Time
	}
	return errors.Join(err, log.Close())
}

func (g *gathering) look(ctx context.Context, h kernel.Host) error {
	first, err := activity.OfKernel(h)
	if err != nil {
		return err
	}
	g.addSample(nil, &first)
	if sched.Sleep(ctx, lookTime) != nil {
		return context.Cause(ctx)
	}
	second, err := activity.OfKernel(h)
	if err != nil {
		return err
	}
	g.addSample(&first, &second)
	for _, t := range second.Targets {
		g.clues = append(g.clues, history(t, second.Time)...)
	}
	return nil
}

// finish leaves out the links that LNet is known not to use.
func (g *gathering) finish(host string) error {
	slices.SortStableFunc(g.clues, func(a, b clue) int { return a.at.Compare(b.at) })
	slices.SortStableFunc(g.connections, func(a, b *lnd.Event) int { return a.Time.Compare(b.Time) })
	for _, e := range g.connections {
		g.failed.add(host, e)
	}
	type fact struct {
		at   int64
		net  nid.Net
		text string
	}
	var told set[fact] // a target's history is in the recording too
	for _, c := range g.clues {
		if told.has(fact{c.at.UnixNano(), c.net, c.text}) {
			continue
		}
		told.add(fact{c.at.UnixNano(), c.net, c.text})
		if c.device != "" && len(g.devices) > 0 {
			c.local = g.devices[c.device]
			if !c.local.IsValid() {
				continue
			}
		}
		if err := g.add(g.timeline(host, wallClock, c.at), c); err != nil {
			return err
		}
	}
	return nil
}

// SwitchedOff lists the safeguards of the kernel's LNet that are not in use.
func SwitchedOff(h kernel.Host) string {
	settings := h.Settings()
	var off []string
	for _, s := range []struct {
		name, option string
		value        int
	}{{"discovery", "lnet_peer_discovery_disabled", 1}, {"health", "lnet_health_sensitivity", 0}, {"retries", "lnet_retry_count", 0}} {
		if value, isKnown := settings["lnet."+s.option]; isKnown && value == s.value {
			off = append(off, fmt.Sprintf("%s (%s=%d)", s.name, s.option, value))
		}
	}
	return strings.Join(off, ", ")
}
