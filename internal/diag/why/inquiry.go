package why

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lnetd/lnetd/nid"
)

// maxStories bounds an inquiry's memory.
const maxStories = 500_000

// ErrTooMany ends the reading.
var ErrTooMany = fmt.Errorf("the logs have over %d separate faults: give fewer hosts or days at a time", maxStories)

// Inquiry gathers clues. Its memory grows with the faults, and not with the lines.
type Inquiry struct {
	Tally
	// Now gives the year and the zone to times that lack them.
	Now time.Time
	// Latest is the last date of any clue.
	Latest time.Time

	timelines []*timeline
	current   map[timelineKey]*timeline
	nids      map[string]set[nid.NID]
	failed    failedConnections
	stories   int
}

// Tally counts the lines of the logs.
type Tally struct {
	Lines, Lustre int
	// Unknown counts Lustre's lines that mean nothing to lnetd, and Skipped those that the kernel says it has left out.
	Unknown, Skipped int
	// Damaged counts the entries of a recording that were cut short.
	Damaged int
	// FirstUnknown is an example.
	FirstUnknown string
}

type timelineKey struct {
	host  string
	clock clock
}

// NewInquiry returns one without clues.
func NewInquiry(now time.Time) *Inquiry {
	return &Inquiry{Now: now, current: map[timelineKey]*timeline{}, nids: map[string]set[nid.NID]{}, failed: failedConnections{}}
}

var (
	skippedCount = regexp.MustCompile(`Skipped (\d{1,9}) previous`)
	// toldDate finds the moment at which a request timed out or a client was evicted, in seconds since 1970.
	toldDate = regexp.MustCompile(`(?:has timed out .* dl|evicting it.* cur) (\d{10}) `)
)

// interpret counts a message, and returns its clue if it has one.
func (t *Tally) interpret(message string) (c clue, ok bool) {
	c, ok = parseMessage(message)
	if hasTag(message) {
		t.Lustre++
	}
	switch {
	case ok && c.sign == unknown:
		t.Unknown++
		if t.FirstUnknown == "" {
			t.FirstUnknown = strings.ToValidUTF8(message[:min(len(message), 160)], "?")
		}
	case c.sign == skipped:
		if match := skippedCount.FindStringSubmatch(message); match != nil {
			count, _ := strconv.Atoi(match[1])
			t.Skipped += count
		}
	}
	return c, ok && c.sign >= ownNID
}

func (q *Inquiry) addFrame(f frame) error {
	c, ok := q.interpret(f.message)
	if !ok {
		return nil
	}
	clock := wallClock
	c.at = f.wall
	if f.wall.IsZero() && f.uptime > 0 {
		clock, c.at = sinceBoot, time.Unix(0, 0).Add(f.uptime)
	} else if f.wall.IsZero() {
		clock, c.at = noClock, time.Unix(0, int64(q.Lines))
	}
	t := q.timeline(f.host, clock, c.at)
	if clock == sinceBoot {
		if match := toldDate.FindStringSubmatch(f.message); match != nil {
			t.booted = time.Unix(0, 0).Add(seconds(match[1]) - f.uptime)
		}
	}
	return q.add(t, c)
}

// timeline begins a new one after a reboot.
func (q *Inquiry) timeline(host string, clock clock, at time.Time) *timeline {
	t := q.current[timelineKey{host, clock}]
	if t == nil || (clock == sinceBoot && at.Before(t.latest.Add(-time.Minute))) {
		t = newTimeline(host, clock)
		q.timelines, q.current[timelineKey{t.host, clock}] = append(q.timelines, t), t
		q.stories++
	}
	t.latest = at
	return t
}

func (q *Inquiry) add(t *timeline, c clue) error {
	if t.clock == wallClock && c.at.After(q.Latest) {
		q.Latest = c.at
	}
	if c.sign == ownNID {
		own := q.nids[t.host]
		own.add(c.local)
		q.nids[t.host] = own
	} else if t.add(c) {
		q.stories++
	}
	if q.stories > maxStories {
		return ErrTooMany
	}
	return nil
}

// Incidents ends the inquiry. It returns them in the order of their start, and those without a date last.
func (q *Inquiry) Incidents() (incidents []Incident) {
	for _, s := range join(q.timelines, q.nids) {
		q.failed.addTo(s)
		incidents = append(incidents, s.incident(q.Now.Location()))
	}
	slices.SortStableFunc(incidents, func(a, b Incident) int {
		if a.Start.IsZero() != b.Start.IsZero() {
			return b.Start.Compare(a.Start)
		}
		return a.Start.Compare(b.Start)
	})
	return incidents
}
