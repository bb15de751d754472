package kernel

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// SessionName is that of bench's sessions.
const SessionName = "lnetd-bench"

const (
	featureBulkBytes = 1
	// consoleTimeout is how long after its last order the kernel ends a session, as when this process was killed.
	consoleTimeout = 100 * time.Second
	// drainTimeout is how long a client may need to time its RPCs out.
	drainTimeout = 74 * time.Second
	// downSeconds is the shortest silence after which the console counts a node as down, and no longer asks it to end its session.
	downSeconds = 6
)

// Verb is what an [Order] asks of the kernel's selftest console.
type Verb string

// The verbs. Claim and Release enclose all others, and Begin and End those that follow them here.
const (
	Claim   Verb = "claim"
	Release Verb = "release"
	Begin   Verb = "begin a session"
	End     Verb = "end the session"
	Query   Verb = "ask for its session"
	Join    Verb = "make a session"
	Stat    Verb = "read counters"
	AddTest Verb = "add a test" // to Batch, with Node as the client
	Run     Verb = "run the batch"
	Streams Verb = "query the batch"
	Stop    Verb = "stop the batch"
	Abort   Verb = "abort the batch" // and wait until it has ended
)

// Order is one request to the console. Its verb says which fields count.
type Order struct {
	Verb         Verb
	Node, Server nid.NID `json:",omitzero"`
	Batch        string
	Test         uint32 // whose streams to count, from 1; or 0 to count the tests that run
	Timeout      time.Duration
	// These describe a test. Direction and Check have the values of the wire, and a ping has no Direction.
	Direction, Check, Size, Concurrency, Loop uint32
}

// Outcome is a node's answer to an order.
type Outcome struct {
	// Errno says why an RPC has failed, and Status is a node's refusal.
	Errno, Status syscall.Errno
	// IsBusy says that the node is in the session Name of Console.
	IsBusy  bool
	Name    string
	Console nid.NID `json:",omitzero"`
	// Value is the timeout of the node's session in seconds, or what Streams has counted.
	Value uint32
	// Counters are the first of a stat reply, in its order.
	Counters [8]uint32
}

var errTaken = errors.New("this host's selftest console is in another session: 'lst show_session' names it. " +
	"Wait for it, or stop its batches with 'lst stop' and then run 'lst end_session'")

// console drives the kernel's, which has one session at a time for the whole host.
type console struct {
	// mu is held exclusively while the session begins or ends, and shared by all other orders.
	mu    sync.RWMutex
	claim *os.File
	key   uint32 // 0 without a session

	running sync.Map // its keys name the batches that may be running
}

// order leaves a thread in the kernel if ctx ends first: see [Helper].
func (c *console) order(ctx context.Context, o Order) (Outcome, error) {
	return await(ctx, new(overdue), "selftest", func() (Outcome, error) { return c.do(o) })
}

func (c *console) do(o Order) (Outcome, error) {
	if change := map[Verb]func() error{Claim: c.takeClaim, Release: c.release, Begin: c.begin, End: c.end}[o.Verb]; change != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		return Outcome{}, change()
	}
	if o.Node.IsLarge() || o.Server.IsLarge() {
		return Outcome{}, errLarge
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.key == 0 {
		return Outcome{}, errors.New("its session has ended")
	}
	if o.Verb == Abort {
		return c.drain(o.Batch, Abort)
	}
	return c.ask(o)
}

// takeClaim keeps a second bench from slipping in between this one's sessions.
func (c *console) takeClaim() (err error) {
	if c.claim != nil {
		return errors.New("this program is using the kernel's selftest already")
	}
	device, err := os.Open("/dev/lnet")
	if err != nil {
		return err
	}
	if unix.Flock(int(device.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		err = errors.New("another bench is using the kernel's selftest: wait for it to end")
	} else if hasSession, _ := c.look(); hasSession {
		err = errTaken
	}
	if err != nil {
		return errors.Join(err, device.Close())
	}
	c.claim = device
	return nil
}

func (c *console) release() error {
	if c.claim == nil {
		return nil
	}
	defer func() { c.claim = nil }()
	return errors.Join(c.end(), c.claim.Close())
}

// look makes a request that is always refused, since the reason tells whose the session is.
func (c *console) look() (hasSession, isOurs bool) {
	_, err := operate(opGroupAdd, &nameArgument{key: c.key})
	return !errors.Is(err, syscall.ESRCH), c.key != 0 && errors.Is(err, syscall.EINVAL)
}

func (c *console) begin() error {
	switch hasSession, isOurs := c.look(); {
	case c.claim == nil: // nobody would end the session
		return errors.New("the bench has ended")
	case isOurs: // it could not be ended
		return nil
	case hasSession:
		return errTaken
	}
	a := sessionArgument{key: rand.Uint32() | 1, timeout: uint32(consoleTimeout / time.Second), features: featureBulkBytes, id: new([2]uint64)}
	a.name, a.nameSize = cString(SessionName)
	_, err := operate(opSessionNew, &a)
	if errors.Is(err, syscall.EOPNOTSUPP) {
		a.key, err = beginByNetlink()
	}
	if err == nil {
		c.key = a.key
	}
	return err
}

// end lets the RPCs in flight finish: an abort costs the server errors, on a connection that the file system uses too.
// If a batch does not end, the session is left to its timeout, since a stock client deadlocks if its session ends under one.
func (c *console) end() (err error) {
	if _, isOurs := c.look(); isOurs {
		var drains errgroup.Group
		for batch := range c.running.Range {
			drains.Go(func() error {
				_, err := c.drain(batch.(string), Stop)
				return err
			})
		}
		if err := drains.Wait(); err != nil {
			return err
		}
		if _, err = operate(opSessionEnd, &nameArgument{key: c.key}); errors.Is(err, syscall.EOPNOTSUPP) {
			_, err = sendSessionCommand(0, nil)
		}
	}
	c.key = 0
	c.running.Clear()
	return err
}

// drain ends a batch with Stop or Abort, and waits for it. It gives up on a client that does not answer, whose work ends before its session does.
func (c *console) drain(batch string, how Verb) (outcome Outcome, err error) {
	began := time.Now()
	for answered := began; time.Since(began) < drainTimeout; time.Sleep(time.Since(began) / 8) {
		outcome, err = c.ask(Order{Verb: Streams, Batch: batch, Timeout: downSeconds * time.Second})
		if outcome.Errno == 0 {
			answered = time.Now()
		}
		if isIdle := outcome.Errno == 0 && outcome.Value == 0; err != nil || isIdle || time.Since(answered) >= downSeconds*time.Second {
			return outcome, err
		}
		if _, err := c.ask(Order{Verb: how, Batch: batch}); err != nil {
			return outcome, err
		}
	}
	return outcome, errors.New("a client is still running a selftest batch, and ending its session or unloading its module now could hang it")
}

// ask carries out an order that concerns one node, or one client and its server. Each node has a group of its own, named after it.
func (c *console) ask(o Order) (outcome Outcome, err error) {
	var reply nodeReply
	node, seconds := &process{o.Node.Short(), wire.DefaultPID}, uint32(max(o.Timeout/time.Second, 1))
	group, batch := c.named(o.Node.String()), c.named(o.Batch)
	switch o.Verb {
	case Query:
		outcome, err = operate(opDebug, &debugArgument{key: c.key, kind: debugNodes, timeout: seconds, count: 1, nodes: node, replies: reply.list()})
		outcome.IsBusy, outcome.Name, outcome.Console = reply.state == stateBusy, unix.ByteSliceToString(reply.payload[:]), nid.FromShort(reply.consoleNID)
	case Join:
		if err = add(opGroupAdd, group); err == nil {
			outcome, err = operate(opNodesAdd, &nodesArgument{group, 1, new(uint32), node, reply.list()})
		}
	case Stat:
		outcome, err = operate(opStat, &statArgument{key: c.key, timeout: seconds, count: 1, nodes: node, replies: reply.list()})
		_, _ = binary.Decode(reply.payload[:], binary.NativeEndian, &outcome.Counters) // the payload is long enough
	case AddTest:
		if err = add(opBatchAdd, batch); err == nil {
			outcome, err = operate(opTestAdd, newTest(batch, &o, reply.list()))
		}
	case Run:
		defer c.running.Store(o.Batch, true)
		outcome, err = operate(opBatchRun, &batchArgument{c.key, 0, batch.nameSize, batch.name, reply.list()})
	case Stop:
		outcome, err = operate(opBatchStop, &batchArgument{c.key, 0, batch.nameSize, batch.name, reply.list()})
	case Abort:
		outcome, err = operate(opBatchStop, &batchArgument{c.key, 1, batch.nameSize, batch.name, reply.list()})
	case Streams:
		outcome, err = operate(opBatchQuery, &queryArgument{c.key, o.Test, 1, seconds, batch.nameSize, batch.name, reply.list()})
		if isIdle := err == nil && outcome.Errno == 0 && o.Test == 0 && reply.value == 0; isIdle {
			c.running.Delete(o.Batch)
		}
	case Claim, Release, Begin, End:
	}
	outcome.Value = reply.value
	return outcome, err
}

func (c *console) named(name string) nameArgument {
	a := nameArgument{key: c.key}
	a.name, a.nameSize = cString(name)
	return a
}

// add makes a group or a batch, unless it is there.
func add(operation uint32, name nameArgument) error {
	if _, err := operate(operation, &name); !errors.Is(err, syscall.EEXIST) {
		return err
	}
	return nil
}

func newTest(batch nameArgument, o *Order, replies *link) *testArgument {
	a := &testArgument{nameArgument: batch, kind: testPing, loop: o.Loop, concurrency: o.Concurrency, clients: 1, servers: 1, unused: new(uint32), replies: replies}
	a.client, a.clientSize = cString(o.Node.String())
	a.server, a.serverSize = cString(o.Server.String())
	if o.Direction != 0 {
		a.kind, a.parameters = testBulk, &bulkParameters{direction: o.Direction, size: o.Size, check: o.Check}
		a.parametersSize = uint32(binary.Size(a.parameters))
	}
	return a
}
