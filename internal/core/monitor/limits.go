package monitor

import (
	"cmp"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// limitLogGap is the least time between two lines in the log about one limit.
const limitLogGap = time.Minute

// LimitInfo says how often a limit has been reached.
type LimitInfo struct {
	lnd.Limit
	Count uint64    `json:"count"`
	Last  time.Time `json:"last"`
	// Peer is who was refused or held back the last time, if that was a peer.
	Peer nid.NID `json:"peer,omitzero"`
}

// limitBook holds a record of each limit that has been reached.
type limitBook struct {
	mu      lock.Mutex
	entries map[string]*limitEntry
}

type limitEntry struct {
	LimitInfo
	logged time.Time
}

// LimitReached implements [lnd.LimitRecorder].
func (m *Monitor) LimitReached(limit lnd.Limit, peer nid.NID) {
	record, isNews := m.limits.add(limit, peer, m.world.Now())
	if !isNews {
		return
	}
	m.post(func() {
		fields := []zap.Field{zap.String("limit", limit.Name), zap.Uint64("count", record.Count)}
		if peer.IsValid() {
			fields = append(fields, zap.Stringer("peer", peer))
		}
		m.log.Warn("limit reached: "+limit.Effect, fields...)
	})
}

// add reports whether the record is to be logged.
func (b *limitBook) add(limit lnd.Limit, peer nid.NID, now time.Time) (LimitInfo, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[limit.Name]
	if e == nil {
		e = new(limitEntry)
		b.entries[limit.Name] = e
	}
	e.LimitInfo = LimitInfo{Limit: limit, Count: e.Count + 1, Last: now, Peer: peer}
	isNews := now.Sub(e.logged) >= limitLogGap
	if isNews {
		e.logged = now
	}
	return e.LimitInfo, isNews
}

// Limits returns the records of the limits that have been reached, ordered by name.
func (m *Monitor) Limits() (records []LimitInfo) {
	m.limits.mu.Lock()
	defer m.limits.mu.Unlock()
	for _, e := range m.limits.entries {
		records = append(records, e.LimitInfo)
	}
	slices.SortFunc(records, func(a, b LimitInfo) int { return cmp.Compare(a.Name, b.Name) })
	return records
}

// ResetLimits forgets that any limit has been reached.
func (m *Monitor) ResetLimits() {
	m.limits.mu.Lock()
	defer m.limits.mu.Unlock()
	clear(m.limits.entries)
}
