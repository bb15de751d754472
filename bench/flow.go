package bench

// A stock client deadlocks if its session ends under a running batch, and a session ends by itself once its console is gone.
// So no batch is endless. Each stream gets a count of RPCs that lasts for a small part of the session's timeout, the lease,
// and a case is a series of such legs. The counts come from the legs before:
//
//	proving   one RPC, which also connects
//	pacing    one stream, with a count that grows until it takes long enough to be timed
//	loading   all streams, for a lease. Only these legs are measured
//
// Pacing has one stream because a stock client miscounts its streams if the first ends before it has started the second.

import (
	"slices"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// stage is how far a flow has come. A leg is of the earliest stage that any flow is in.
type stage int

const (
	proving stage = iota
	pacing
	loading
)

const (
	// pacingTime is how long a pacing leg is meant to take. Half of it is enough.
	pacingTime = 100 * time.Millisecond
	// maxGrowth bounds a count by the one before, since a short burst can be far faster than its link.
	maxGrowth = 256
	// fewestRounds of RPCs give a figure. A link that is too slow for so many in one lease gets up to as many leases.
	fewestRounds = 4
)

// flow is one client's streams to one server. It is a test of its own, so a slow server shortens only its own count.
type flow struct {
	pair
	// names are the NIDs by which the client may know the server. The first is in use.
	names []nid.NID
	stage stage
	// retries is how often its one RPC may still fail at once, before that counts against the name.
	retries int
	// isSuspect says that an RPC of its client has failed. To find whose, such flows are proved one at a time.
	isSuspect bool
	count     int           // RPCs for each stream, beyond proving
	round     time.Duration // at most, for one RPC of each stream
}

// test is a flow's part in one leg.
type test struct {
	*flow
	streams, loop int
	active        int           // streams that still run
	took          time.Duration // at most, once none does
}

func (f *flow) test(leg stage, concurrency int) *test {
	t := &test{flow: f, streams: 1, loop: 1}
	switch {
	case leg == loading:
		t.streams, t.loop = concurrency, f.count
	case leg == pacing && f.stage == loading: // it keeps another flow company, and its count is for a whole lease
		t.loop = max(int(pacingTime/max(f.round, 1))*concurrency, 1)
	case leg == pacing:
		t.loop = f.count
	}
	t.active = t.streams
	return t
}

// countFor returns how many rounds fit in a time.
func (t *test) countFor(d time.Duration) int {
	return int(min(int64(d/max(t.round, 1)), int64(t.loop)*maxGrowth, 1<<30))
}

// pace sets the count for the next pacing leg, and reports whether this one was long enough.
func (t *test) pace() (isTimed bool) {
	t.round = t.took / time.Duration(t.loop)
	t.count = max(t.countFor(pacingTime), 1)
	return t.took >= pacingTime/2
}

// lease sets the count for a loading leg. So many streams take at most so many times as long as one.
func (t *test) lease(lease time.Duration, concurrency int) {
	t.round = t.took / time.Duration(t.loop) * time.Duration(concurrency/t.streams)
	t.count = max(t.countFor(lease), min(t.countFor(fewestRounds*lease), fewestRounds), 1)
}

// namesFor lists the NIDs by which a stock client may know a server, the likeliest first.
//
// It takes a server's answers only under the NID that it holds to be the primary one. Discovery makes that the server's first,
// unless a mount or the configuration has fixed another. Without an interface on that NID's net, the client can use it only
// once it has discovered the server, which a request to the named NID makes it do.
func namesFor(named nid.NID, client, server *lnet.PingReply) []nid.NID {
	discovers := client.Discovery && server.Discovery && server.MultiRail && len(server.NIs) > 0
	if !discovers || server.NIs[0].NID == named || server.NIs[0].NID.IsLarge() {
		return []nid.NID{named}
	}
	primary := server.NIs[0].NID
	if slices.ContainsFunc(client.NIs, func(ni lnet.PingNI) bool { return ni.NID.Net() == primary.Net() }) {
		return []nid.NID{primary, named}
	}
	return []nid.NID{primary, named, primary}
}
