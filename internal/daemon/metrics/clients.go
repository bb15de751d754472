package metrics

import (
	"context"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/daemon/quota"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	// maxScrapeWait is how long a scrape waits for its turn.
	maxScrapeWait = 5 * time.Second
	// maxWriteStall is how long a scrape waits for a client that does not read it, and maxScrapeTime for one that reads slowly.
	maxWriteStall = 5 * time.Second
	maxScrapeTime = time.Minute
	// probeClaimTime is how long an address that found no room for a probe keeps the others to half of them.
	probeClaimTime = 5 * time.Minute
)

var (
	// scrapes bounds those in progress, and so the memory that they take.
	scrapes = quota.Size{Limit: 4, Share: 2}

	scrapeLimit = lnd.Limit{Name: "metrics_scrapes", Effect: "too many scrapes are in progress, so further ones wait and may fail"}
	stallLimit  = lnd.Limit{Name: "metrics_unread_answer", Effect: "a metrics client has stopped reading a scrape, so it is cut off"}
	probeLimit  = lnd.Limit{Name: "metrics_probes", Effect: "too many probes are in progress, so further ones are refused"}
)

// ClientOf returns what tells clients apart: the host of a remote address.
func ClientOf(remote string) netip.Addr {
	address, _ := netip.ParseAddrPort(remote) // clients without one count as one
	return address.Addr()
}

// limitScrapes holds the clients of scrape to their shares.
func limitScrapes(scrape http.Handler, limits lnd.LimitRecorder) http.HandlerFunc {
	slots := quota.NewSlots[netip.Addr](scrapes, func() { limits.LimitReached(scrapeLimit, nid.NID{}) })
	stalled := func() { limits.LimitReached(stallLimit, nid.NID{}) }
	return func(w http.ResponseWriter, r *http.Request) {
		waiting, cancel := context.WithTimeout(r.Context(), maxScrapeWait)
		defer cancel()
		release, err := slots.Acquire(waiting, ClientOf(r.RemoteAddr))
		if err != nil {
			http.Error(w, "too many scrapes in progress: try again", http.StatusServiceUnavailable)
			return
		}
		defer release()
		scrape.ServeHTTP(&quota.StallWriter{ResponseWriter: w, Stall: maxWriteStall, Deadline: time.Now().Add(maxScrapeTime), Reached: stalled}, r)
	}
}

// probeSlots bounds the probes in progress. One Prometheus is the usual client, so an
// address may have all of them until another finds no room. Then its share is half.
type probeSlots struct {
	limit int

	mu        sync.Mutex
	total     int
	held      map[netip.Addr]int
	claimant  netip.Addr
	claimEnds time.Time
}

func (s *probeSlots) take(client netip.Addr) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	hasShare := s.held[client] >= max(s.limit/2, 1)
	mustYield := hasShare && client != s.claimant && time.Now().Before(s.claimEnds)
	if s.total < s.limit && !mustYield {
		s.total++
		s.held[client]++
		return true
	}
	if !hasShare {
		s.claimant, s.claimEnds = client, time.Now().Add(probeClaimTime)
	}
	return false
}

func (s *probeSlots) release(client netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total--
	s.held[client]--
	if s.held[client] == 0 {
		delete(s.held, client)
	}
}
