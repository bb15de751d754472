package engine

// A query sums the partitions' counters, and holds one lock at a time, for one lane or one partition.

import "github.com/lnetd/lnetd/internal/core/netstate"

func (c *Counts) merge(other Counts) {
	c.Put += other.Put
	c.Get += other.Get
	c.Reply += other.Reply
	c.Ack += other.Ack
}

func (t *Traffic) merge(other *Traffic) {
	t.Sent.merge(other.Sent)
	t.Received.merge(other.Received)
	t.Dropped.merge(other.Dropped)
	t.SentBytes += other.SentBytes
	t.ReceivedBytes += other.ReceivedBytes
	t.DroppedBytes += other.DroppedBytes
}

func mergeCounts[K ~string](sum *map[K]uint64, other map[K]uint64) {
	for key, count := range other {
		increment(sum, key, count)
	}
}

func (s *Stats) merge(other *Stats) {
	s.Traffic.merge(&other.Traffic)
	s.Routed += other.Routed
	s.RoutedBytes += other.RoutedBytes
	s.Messages += other.Messages
	s.MaxMessages += other.MaxMessages
	s.ResponseTimeouts += other.ResponseTimeouts
	s.Resends += other.Resends
	s.SuccessfulResends += other.SuccessfulResends
	s.FailedResends += other.FailedResends
	s.Failovers += other.Failovers
	s.Failbacks += other.Failbacks
	mergeCounts(&s.Failures, other.Failures)
	mergeCounts(&s.Drops, other.Drops)
	mergeCounts(&s.Violations, other.Violations)
}

func (l *Latencies) merge(other *Latencies) {
	for i, count := range other.Counts {
		l.Counts[i] += count
	}
	l.Sum += other.Sum
}

// eachPartition calls visit for each partition, under that partition's mutex.
func (e *Engine) eachPartition(visit func(*partition)) {
	for _, p := range e.partitions {
		p.mu.Lock()
		visit(p)
		p.mu.Unlock()
	}
}

func (e *Engine) eachOperations(visit func(*operations)) {
	for _, p := range e.partitions {
		p.operations.mu.Lock()
		visit(&p.operations)
		p.operations.mu.Unlock()
	}
}

// eachLane calls visit for each of the links' lanes, under its partition's mutex.
func eachLane(links []*netstate.Link, visit func(*lane)) {
	for _, link := range links {
		for _, each := range lanesOf(link) {
			l := each.(*lane)
			l.partition.mu.Lock()
			visit(l)
			l.partition.mu.Unlock()
		}
	}
}

// Stats returns the node's counters.
func (e *Engine) Stats() (sum Stats) {
	e.eachPartition(func(p *partition) { sum.merge(&p.stats) })
	e.eachOperations(func(o *operations) { sum.Awaiting += uint64(o.awaiting.count) })
	return sum
}

// Transits returns how many messages for other nodes have ever been taken in, and how many are in the node now.
func (e *Engine) Transits() (arrivals uint64, present int) {
	e.eachPartition(func(p *partition) {
		arrivals += p.transits
		present += p.inTransit
	})
	return arrivals, present
}

// Latencies returns the times of the node's PUTs and GETs.
func (e *Engine) Latencies() (puts, gets Latencies) {
	e.eachOperations(func(o *operations) {
		puts.merge(&o.puts)
		gets.merge(&o.gets)
	})
	return puts, gets
}

// Traffic returns the interface's counters.
func (ni *LocalNI) Traffic() (sum Traffic) {
	ni.engine.eachPartition(func(p *partition) {
		if share := ni.shares[p.index]; share != nil {
			sum.merge(&share.traffic)
		}
	})
	return sum
}

// PeerTraffic returns the counters of a peer's NID, and the payload of the messages to it that have not finished.
func (e *Engine) PeerTraffic(r *netstate.Remote) (sum Traffic, queuedBytes uint64) {
	sum = e.formerTraffic(r)
	eachLane(r.State.Links(), func(l *lane) {
		sum.merge(&l.traffic)
		queuedBytes += l.queuedBytes
	})
	return sum, queuedBytes
}

// keepTraffic keeps the counters of a link that is gone, so that its peer's do not fall.
func (e *Engine) keepTraffic(link *netstate.Link) {
	sum := new(e.formerTraffic(link.Remote))
	eachLane([]*netstate.Link{link}, func(l *lane) { sum.merge(&l.traffic) })
	e.former.Store(link.Remote, sum)
}

func (e *Engine) formerTraffic(r *netstate.Remote) Traffic {
	if sum, ok := e.former.Load(r); ok {
		return *sum.(*Traffic)
	}
	return Traffic{}
}

func (e *Engine) resetPeerTraffic(r *netstate.Remote) {
	e.former.Delete(r)
	eachLane(r.State.Links(), func(l *lane) { l.traffic = Traffic{} })
}

// ResetStats zeroes the counters of the node, its interfaces and its peers, and forgets past queueing.
func (e *Engine) ResetStats() {
	nis := []*LocalNI{e.Loopback}
	for _, local := range e.Topology().Locals {
		nis = append(nis, local.Host.(*LocalNI))
		local.Health.ResetStats()
		local.Credits.ResetMin()
	}
	e.eachPartition(func(p *partition) {
		p.stats = Stats{Messages: p.stats.Messages}
		for _, ni := range nis {
			if share := ni.shares[p.index]; share != nil {
				share.traffic = Traffic{}
			}
		}
	})
	e.Pools.ResetMin()
	for r := range e.Peers.Entries() {
		r.State.ResetStats()
		e.resetPeerTraffic(r)
	}
}
