package main

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// holdRounds is how often each scenario runs.
const holdRounds = 3

const (
	peerCount    = 50_000
	bufferCount  = 1_000_000
	queuedCount  = 60_000
	routeCount   = 10_000
	gatewayCount = 100
)

// hold is the longest hold of any lock during one scenario, in microseconds.
type hold struct {
	Scenario   string  `json:"scenario"`
	RepeatedUs float64 `json:"repeated_us"` // of the holder's CPU time, at one place in every round
	Place      string  `json:"place"`       // that one
	MaxUs      float64 `json:"max_us"`      // of the holder's CPU time, at any place in any round
	MaxWallUs  float64 `json:"max_wall_us"` // with the time for which the holder did not run
}

// round is the long holds in one run of a scenario.
type round struct {
	cpu  map[string]time.Duration // the longest at each place
	wall time.Duration
}

func recordRound(scenario func()) round {
	r := round{cpu: map[string]time.Duration{}}
	for _, use := range lock.RecordCPU(scenario) {
		r.wall = max(r.wall, use.Longest)
		for place, used := range use.LongHolds {
			r.cpu[place] = max(r.cpu[place], used)
		}
	}
	return r
}

// measureHolds goes through all scenarios in each round, on a new node.
func measureHolds() (holds []hold) {
	// The collector makes whoever allocates work for it, inside a lock or not, so it runs only between scenarios.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var names []string
	recorded := map[string][]round{}
	for range holdRounds {
		runScenarios(func(name string, scenario func()) {
			if recorded[name] == nil {
				names = append(names, name)
			}
			recorded[name] = append(recorded[name], recordRound(scenario))
		})
		runtime.GC()
	}
	for _, name := range names {
		holds = append(holds, longestHold(name, recorded[name]))
	}
	return holds
}

// longestHold tells the code's holds from the machine's. Work under a lock takes long at the same place
// in every round. A hypervisor's pause counts as CPU time too, but falls anywhere.
func longestHold(scenario string, rounds []round) hold {
	h := hold{Scenario: scenario}
	for _, r := range rounds {
		h.MaxWallUs = max(h.MaxWallUs, micros(r.wall))
		for place, used := range r.cpu {
			h.MaxUs = max(h.MaxUs, micros(used))
			if repeated := micros(inEveryRound(rounds, place)); repeated > h.RepeatedUs {
				h.RepeatedUs, h.Place = repeated, place
			}
		}
	}
	return h
}

// inEveryRound returns the time that a place has reached in all rounds.
func inEveryRound(rounds []round, place string) time.Duration {
	least := rounds[0].cpu[place]
	for _, r := range rounds[1:] {
		least = min(least, r.cpu[place])
	}
	return least
}

func micros(d time.Duration) float64 { return float64(d) / 1e3 }

func runScenarios(measure func(name string, scenario func())) {
	c := newCrowd()
	node := c.node
	measure("connect and configure 50,000 peers", c.connect)
	measure("a million buffers time out", c.timeOutBuffers)
	runtime.GC()
	measure("attach a million buffers", func() { c.attach(0, checkEvent) })
	c.queue(queuedCount, 1, time.Hour, checkEvent)

	measure("ChangeSettings: add 10,000 routes", c.change(addRoutes))
	measure("ChangeSettings: add rules", c.change(addRules))
	measure("ChangeSettings: add an interface", c.change(addInterface))
	measure("Peers", func() { node.Peers() })
	measure("Peer", func() { node.Peer(peerNID(0)) })
	measure("Connections", func() { node.Connections() })
	measure("Interfaces", func() { node.Interfaces() })
	measure("Stats", func() { node.Stats() })
	measure("Routes", func() { node.Routes() })
	measure("Config", func() { node.Config() })
	measure("Latencies", func() { node.Latencies() })
	measure("ResetStats", node.ResetStats)
	measure("AddPeer", func() {
		check(node.AddPeer(lnet.PeerConfig{Primary: peerNID(0), Others: []nid.NID{peerNID(peerCount)}}))
	})
	measure("DeletePeer", func() { check(node.DeletePeer(peerNID(0))) })
	measure("Reconfigure: undo these, drop half the peers", func() { check(node.Reconfigure(shrink)) })

	runtime.GC()
	measure("60,000 operations to one peer time out", func() { c.timeOutOperations(queuedCount, 1) })
	measure("an operation to each peer times out", func() { c.timeOutOperations(peerCount, peerCount) })
	measure("Close with 60,000 queued", func() { closeNow(node) })
}

func addRoutes(config *lnet.Config) {
	for i := range routeCount {
		net := nid.Net{Type: nid.O2IB, Num: uint16(1 + i)}
		config.Routes = append(config.Routes, lnet.Route{Net: net, Gateway: peerNID(peerCount - 1 - i%gatewayCount)})
	}
}

func addRules(config *lnet.Config) {
	config.Rules = []lnet.Rule{
		{Destination: must(nid.ParsePattern("10.0.*.[0-127]@o2ib")), Priority: 1},
		{Source: must(nid.ParsePattern("o2ib")), Priority: 2},
	}
}

func addInterface(config *lnet.Config) {
	config.Interfaces = append(config.Interfaces, interfaceAt(0, 0xfffe))
}

func shrink(config *lnet.Config) error {
	config.Routes, config.Rules = nil, nil
	config.Interfaces = config.Interfaces[:1]
	config.Peers = config.Peers[:len(config.Peers)/2]
	return nil
}

func peerNID(i int) nid.NID { return address(0, firstPeer+i) }

// crowd is a node with many peers, none of which ever answers.
type crowd struct {
	node        *lnet.Node
	driver      *stalledDriver // of the first interface
	queues      int            // calls of queue so far
	connectTime time.Duration  // for all peers; it scales the timeouts to the machine's speed
}

func newCrowd() *crowd {
	c := new(crowd)
	c.node = newNodeOn(configOf(interfaceAt(0, ownHost)), 0, func(_ nid.NID, host lnd.Host) lnd.Driver {
		d := &stalledDriver{host: host, held: map[*lnd.Message]bool{}}
		if c.driver == nil {
			c.driver = d
		}
		return d
	})
	return c
}

func (c *crowd) connect() {
	began := time.Now()
	for i := range peerCount {
		check(c.node.AddPeer(lnet.PeerConfig{Primary: peerNID(i)}))
		c.driver.connect(process(peerNID(i)))
	}
	c.connectTime = time.Since(began)
}

func (c *crowd) change(edit func(*lnet.Config)) func() {
	return func() {
		check(c.node.ChangeSettings(func(config *lnet.Config) error {
			edit(config)
			return nil
		}))
	}
}

// attach attaches a million buffers. With a timeout, they all expire that long after the call.
func (c *crowd) attach(timeout time.Duration, handler lnet.Handler) {
	began, md := time.Now(), lnet.MD{Buffer: make([]byte, payloadSize), Put: true}
	for i := range bufferCount {
		md.Timeout = timeLeft(began, timeout)
		must(c.node.Attach(portal, lnet.Match{Bits: uint64(i)}, md, handler))
	}
}

// timeLeft returns the timeout that ends a given time after began. No timeout stays none.
func timeLeft(began time.Time, timeout time.Duration) time.Duration {
	if timeout == 0 {
		return 0
	}
	return max(timeout-time.Since(began), time.Millisecond)
}

// queue starts PUTs to some peers in turn, which all expire at once. Each call begins with another peer.
func (c *crowd) queue(count, peers int, timeout time.Duration, handler lnet.Handler) {
	began, payload := time.Now(), make([]byte, payloadSize)
	for i := range count {
		peer := c.queues + i%peers
		target := lnet.Target{NID: peerNID(peer % peerCount), Portal: portal}
		must(c.node.StartPut(target, payload, lnet.PutOptions{Ack: true, Timeout: timeLeft(began, timeout)}, handler))
	}
	c.queues++
}

// awaitTimeouts calls start, and waits until its handler has had count events, which must be timeouts.
func awaitTimeouts(count int, start func(lnet.Handler)) {
	var pending sync.WaitGroup
	pending.Add(count)
	start(func(e lnet.Event) {
		if !errors.Is(e.Err, lnet.ErrTimeout) {
			check(fmt.Errorf("want a timeout, got: %w", e.Err))
		}
		pending.Done()
	})
	pending.Wait()
}

func (c *crowd) timeOutBuffers() {
	awaitTimeouts(bufferCount, func(handler lnet.Handler) { c.attach(2*c.connectTime, handler) })
}

func (c *crowd) timeOutOperations(count, peers int) {
	awaitTimeouts(count, func(handler lnet.Handler) { c.queue(count, peers, c.connectTime, handler) })
}

// stalledDriver keeps each message until it is recalled. Its own mutex is not one that is recorded.
type stalledDriver struct {
	inert
	host lnd.Host

	mu     sync.Mutex
	held   map[*lnd.Message]bool
	conns  []lnd.Connection
	closed bool
}

func (d *stalledDriver) connect(peer lnet.Process) {
	d.host.Place(peer, 0)
	d.host.Connected(peer, 1)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.conns = append(d.conns, lnd.Connection{Peer: peer, State: "established"})
}

func (d *stalledDriver) Connections() []lnd.Connection {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clip(d.conns)
}

func (d *stalledDriver) Send(m *lnd.Message, _ *lnd.Batch) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return lnd.ErrClosed
	}
	d.held[m] = true
	return nil
}

func (d *stalledDriver) Recall(m *lnd.Message) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	held := d.held[m]
	delete(d.held, m)
	return held
}

func (d *stalledDriver) Close() error {
	d.mu.Lock()
	held := slices.Collect(maps.Keys(d.held))
	d.held, d.closed = nil, true
	d.mu.Unlock()
	lnd.Finish(held, lnd.Result{Err: lnd.ErrClosed, Unsent: true})
	return nil
}
