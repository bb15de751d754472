package selftest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/service/sender"
	"github.com/lnetd/lnetd/nid"
)

const (
	// renewalAge is when the kernel's session takes no further user. Nodes free a test's buffers only with their session.
	renewalAge = time.Minute
	// StockRetries is for Lustre 2.15, which can fail a sound peer's first messages on o2ib: those that wait for the connection have no deadline, and look overdue.
	StockRetries = 2
	// StockRetryPause is between those tries.
	StockRetryPause = 300 * time.Millisecond
)

// KernelConsole gives orders through the kernel's own selftest, as lst does. That has one session,
// so all [KernelSession] values that are open at once share it, and the last of them ends it.
type KernelConsole struct {
	host kernel.Host
	lnet *kernel.LNet
	// requests counts the console's RPCs, which the kernel adds to those of this host as a test client.
	requests atomic.Uint32
	batches  atomic.Uint32 // numbers them

	addressesMu sync.Mutex
	addresses   map[nid.NID]nid.NID // the one NID by which the kernel takes a node's answers, for each of that node's

	mu     sync.Mutex
	ended  sync.Cond
	users  int
	began  time.Time
	joined map[nid.NID]func() (time.Duration, error) // makes the session on a node once, and returns its timeout there
}

// OpenKernelConsole fails if another console on this host has a session. The caller closes it.
func OpenKernelConsole(ctx context.Context) (*KernelConsole, error) {
	k := &KernelConsole{host: kernel.FromContext(ctx), addresses: map[nid.NID]nid.NID{}}
	k.ended.L = &k.mu
	var err error
	k.lnet, err = k.host.Read()
	switch {
	case err != nil:
		return nil, err
	case k.lnet == nil:
		return nil, kernel.ErrNotRunning
	case !k.host.HasSelftest():
		return nil, errors.New("lnet_selftest is not loaded on this host: run 'modprobe lnet_selftest'")
	}
	_, err = k.host.Selftest(ctx, kernel.Order{Verb: kernel.Claim})
	return k, err
}

// Close goes on for a moment if ctx ends.
func (k *KernelConsole) Close(ctx context.Context) error {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	_, err := k.host.Selftest(ctx, kernel.Order{Verb: kernel.Release})
	return err
}

// Primary returns the kernel's first NID, the only one of its nets by which its console can reach it.
func (k *KernelConsole) Primary() nid.NID { return k.lnet.NIs[0].NID }

// Ping asks a node for its NIDs.
func (k *KernelConsole) Ping(ctx context.Context, to nid.NID) (reply lnet.PingReply, err error) {
	if k.lnet.Has(to) {
		for _, ni := range k.lnet.NIs {
			reply.NIs = append(reply.NIs, lnet.PingNI{NID: ni.NID, Up: ni.Down == ""})
		}
		return reply, nil
	}
	ways, err := k.lnet.Ways(to)
	if err != nil {
		return reply, err
	}
	for try := 0; ; try++ {
		reply, err = sender.KernelPing(ctx, k.host, ways[try%len(ways)].From.NID, to)
		if err == nil || ctx.Err() != nil || try == StockRetries {
			return reply, err
		}
		time.Sleep(StockRetryPause)
	}
}

// order returns an [UntestedError] if the fault is not a node's.
func (k *KernelConsole) order(ctx context.Context, o kernel.Order) (kernel.Outcome, error) {
	who := k.onNetwork(o.Node).String()
	k.requests.Add(1)
	if o.Verb == kernel.AddTest {
		who += " and " + o.Server.String()
		k.requests.Add(1) // the server gets one too
	}
	outcome, err := k.host.Selftest(ctx, o)
	switch {
	case err != nil:
		return outcome, UntestedError{fmt.Errorf("the kernel's selftest cannot %s on %s: %w", o.Verb, who, err)}
	case outcome.Errno == syscall.EINTR, outcome.Errno == syscall.ETIMEDOUT: // the first follows a short timeout
		return outcome, noServerError(k.onNetwork(o.Node))
	case outcome.Errno != 0:
		return outcome, fmt.Errorf("cannot %s on %s: %w", o.Verb, who, outcome.Errno)
	case outcome.Status != 0:
		return outcome, fmt.Errorf("cannot %s on %s: %w", o.Verb, who, statusError{outcome.Status})
	}
	return outcome, nil
}

func (k *KernelConsole) acquire(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for k.users > 0 && time.Since(k.began) > renewalAge {
		k.ended.Wait()
	}
	if k.users == 0 {
		if _, err := k.host.Selftest(ctx, kernel.Order{Verb: kernel.Begin}); err != nil {
			return UntestedError{fmt.Errorf("the kernel's selftest cannot begin a session: %w", err)}
		}
		k.began, k.joined = time.Now(), map[nid.NID]func() (time.Duration, error){}
	}
	k.users++
	return nil
}

func (k *KernelConsole) release(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.users--
	if k.users > 0 {
		return nil
	}
	defer k.ended.Broadcast()
	if _, err := k.host.Selftest(ctx, kernel.Order{Verb: kernel.End}); err != nil {
		return UntestedError{fmt.Errorf("the kernel's selftest cannot end its session: %w", err)}
	}
	return nil
}

// query asks a node for its session, and changes nothing there.
func (k *KernelConsole) query(ctx context.Context, node nid.NID, timeout time.Duration) (outcome kernel.Outcome, err error) {
	for try := 0; ; try++ {
		outcome, err = k.order(ctx, kernel.Order{Verb: kernel.Query, Node: node, Timeout: timeout})
		if outcome.Errno == 0 || errors.Is(err, lnet.ErrTimeout) || try == StockRetries {
			return outcome, err
		}
		time.Sleep(StockRetryPause)
	}
}

// addressOf returns the NID to which a node's orders go, once it is found. This host takes them over loopback, which spares it a connection to itself.
func (k *KernelConsole) addressOf(node nid.NID) nid.NID {
	if k.lnet.Has(node) {
		return nid.Loopback()
	}
	k.addressesMu.Lock()
	defer k.addressesMu.Unlock()
	return k.addresses[node]
}

// onNetwork undoes [KernelConsole.addressOf] for this host, which others know by its primary NID.
func (k *KernelConsole) onNetwork(address nid.NID) nid.NID {
	if address == nid.Loopback() {
		return k.Primary()
	}
	return address
}

// findAddress pings first, since the kernel cannot end its session while it has a request for a host that is off.
func (k *KernelConsole) findAddress(ctx context.Context, node nid.NID, timeout time.Duration) (address nid.NID, err error) {
	if address = k.addressOf(node); address.IsValid() {
		return address, nil
	}
	pinging, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := k.Ping(pinging, node)
	if err != nil {
		return address, fmt.Errorf("the kernel's LNet cannot reach %v: %w; run 'lnetd check %[1]v'", node, err)
	}
	candidates := []nid.NID{node}
	if len(reply.NIs) > 0 && reply.NIs[0].NID != node { // a request to the named NID has the kernel discover the primary one
		candidates = []nid.NID{reply.NIs[0].NID, node, reply.NIs[0].NID}
	}
	for _, address = range candidates {
		if _, err = k.query(ctx, address, timeout); err != nil {
			continue
		}
		k.addressesMu.Lock()
		k.addresses[node] = address
		for _, ni := range reply.NIs {
			k.addresses[ni.NID] = address
		}
		k.addressesMu.Unlock()
		break
	}
	return address, err
}

// join never forces: the kernel cannot stop another console's batches, and a client deadlocks if its session ends under one.
func (k *KernelConsole) join(ctx context.Context, address nid.NID, timeout time.Duration) (time.Duration, error) {
	k.mu.Lock()
	if k.joined[address] == nil {
		k.joined[address] = sync.OnceValues(func() (time.Duration, error) {
			_, err := k.order(ctx, kernel.Order{Verb: kernel.Join, Node: address})
			if err != nil && !errors.Is(err, syscall.EBUSY) {
				return 0, err
			}
			outcome, err := k.query(ctx, address, timeout)
			if outcome.IsBusy {
				err = busyError(k.onNetwork(address), outcome.Name, outcome.Console, "; wait for it, since the kernel's selftest cannot take it over safely")
			}
			return time.Duration(outcome.Value) * time.Second, err
		})
	}
	join := k.joined[address]
	k.mu.Unlock()
	return join()
}
