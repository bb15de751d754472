// Package check tests whether LNet peers can be reached, and says why not. It needs no
// kernel module and no daemon, and is harmless beside a kernel client.
package check

import (
	"cmp"
	"context"
	"fmt"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// Stage is a step of the test.
type Stage string

// The stages, in order.
const (
	StageResolve   Stage = "resolve"
	StageLocal           = Stage(lnd.StageLocal)
	StageAddress         = Stage(lnd.StageAddress)
	StageRoute           = Stage(lnd.StageRoute)
	StageConnect         = Stage(lnd.StageConnect)
	StageHandshake       = Stage(lnd.StageHandshake)
	StagePing      Stage = "ping"
	StageBulk      Stage = "bulk"
)

// Result is the outcome for one NID.
type Result struct {
	// NID is name@net if the name could not be resolved.
	NID string `json:"nid"`
	OK  bool   `json:"ok"`
	// Stage is the one that failed, or else the last.
	Stage Stage     `json:"stage"`
	Fault lnd.Fault `json:"fault,omitempty"`
	// Evidence is what was seen, Cause what that most likely means, and Advice the remedy.
	Evidence string `json:"evidence,omitempty"`
	Cause    string `json:"cause"`
	Advice   string `json:"advice"`
	// Candidates lists what would look the same from here, the likeliest first.
	Candidates []string `json:"candidates,omitempty"`
	// Notes say what was not tested, and what is odd but works.
	Notes  []string `json:"notes,omitempty"`
	Source nid.NID  `json:"source,omitzero"`
	// AdvertisedBy is set if no target named this NID, and a peer did.
	AdvertisedBy nid.NID `json:"advertised_by,omitzero"`
	// Skipped marks an advertised NID that would never be used from here, as one on a net that this host lacks.
	Skipped bool    `json:"skipped,omitempty"`
	Seconds float64 `json:"seconds"`
}

// Failed reports whether the NID was tested and did not pass.
func (r Result) Failed() bool { return !r.OK && !r.Skipped }

// Options holds the optional parts of a check.
type Options struct {
	// Timeout bounds the whole check: 10 s.
	Timeout time.Duration
	// Bulk also moves data each way, which needs a selftest server on the peer.
	Bulk bool
	// Source, if set, is the local NID to test from.
	Source nid.NID
	// Node, if set, is a running node to test from. Otherwise the check starts its own, with the rest of these.
	Node *lnet.Node
	// AcceptPort and Service are the peers' TCP and RDMA ports: 988 and 987.
	AcceptPort, Service uint16
	// Interface gives the settings, such as PeerCredits, of those nodes' interfaces.
	// Without a TOS they take that of the kernel's LNet, if the host has one.
	Interface lnet.Interface
	// NodeOptions are passed to [lnet.New].
	NodeOptions []lnet.Option
}

const (
	// reportTime is how long, after the deadline, the tests get to say where they stood.
	reportTime = 200 * time.Millisecond
	// closeTime is how long Run then waits for connections to close.
	closeTime = 150 * time.Millisecond
)

// Run tests, in parallel, each NID of each target and each further NID that those peers
// advertise. A target is a NID, a NID range, a host name with or without @net, or a mount string.
//
// There is a result for each distinct NID, in the order of the targets, with advertised NIDs after
// their peer. Run fails only on a bad target or option, or if ctx is cancelled. It returns
// within half a second of the timeout or of ctx's deadline; a connection that is slow to close
// then does so in the background.
func Run(ctx context.Context, targets []string, o Options) ([]Result, error) {
	parsed, err := naming.Parse(targets...)
	if err != nil {
		return nil, err
	}
	if o.Timeout < 0 {
		return nil, fmt.Errorf("the timeout %v is negative", o.Timeout)
	}
	limited, cancel := context.WithTimeout(ctx, cmp.Or(o.Timeout, 10*time.Second))
	defer cancel()
	r := newRun(limited, o)
	tested, closed := make(chan struct{}), make(chan struct{})
	r.start(parsed)
	go func() {
		r.running.Wait()
		close(tested)
		r.close()
		close(closed)
	}()
	select {
	case <-tested:
	case <-limited.Done():
	}
	if ctx.Err() == context.Canceled {
		return nil, context.Cause(ctx)
	}
	await(tested, reportTime)
	results := r.results()
	select {
	case <-closed:
	case <-limited.Done():
		await(closed, closeTime)
	}
	return results, nil
}

func await(done <-chan struct{}, limit time.Duration) {
	select {
	case <-done:
	case <-time.After(limit):
	}
}
