// Package check tests whether this host can reach LNet peers and mount a file system, and says why not.
// It needs no kernel module and no daemon. Beside a kernel client it judges as that client, and leaves its connections alone.
package check

import (
	"cmp"
	"context"
	"fmt"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/verdict"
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
	// StageService is the request to a server's MDS or OSS.
	StageService Stage = "service"
	// StageMounted is that of the result on a file system that this host has mounted.
	StageMounted Stage = "mounted"
	// StageFileSystem is that of the verdict on a mount string.
	StageFileSystem Stage = "filesystem"
)

// Verdict is what is known of a claim.
type Verdict = verdict.Verdict

// The verdicts. A deadline, or something that this process may not do or see, leaves a claim Unknown.
const (
	Unknown = verdict.Unknown
	Pass    = verdict.Pass
	Fail    = verdict.Fail
)

// Result is the outcome of one claim: that one of this host's interfaces reaches a NID, through one gateway if that is on another net.
//
// At [StageFileSystem] it is the verdict on a mount string. NID is then the MGS's, OK says
// that this client would mount the file system, and Cause is the verdict in words.
type Result struct {
	// NID is name@net if the name could not be resolved.
	NID string `json:"nid"`
	// Host is the name that the target gave. For a server that the MGS has named, it is what the address resolves to.
	Host string `json:"host,omitempty"`
	// OK is true only if the Verdict is [Pass].
	OK bool `json:"ok"`
	// Stage is the one that failed, or else the last.
	Stage Stage     `json:"stage"`
	Fault lnd.Fault `json:"fault,omitempty"`
	// Evidence is what was seen, Cause what that most likely means, and Advice the remedy.
	Evidence string `json:"evidence,omitempty"`
	Cause    string `json:"cause"`
	Advice   string `json:"advice"`
	// Candidates lists what would look the same from here, the likeliest first.
	Candidates []string `json:"candidates,omitempty"`
	// Suspects has the NIDs, this host's included, whose node or link may be at fault. One stands alone only if other tests have cleared the rest.
	Suspects []nid.NID `json:"suspects,omitempty"`
	// Warnings say what works, but badly: a path that loses packets, or has a smaller MTU.
	Warnings []string `json:"warnings,omitempty"`
	// Notes say what was not tested, and what is odd but works.
	Notes  []string `json:"notes,omitempty"`
	Source nid.NID  `json:"source,omitzero"`
	// SourcePort and Port are those of a connection that failed.
	SourcePort uint16 `json:"source_port,omitempty"`
	Port       uint16 `json:"port,omitempty"`
	// Gateway is the router that this result is about, and FarSide what that says of its interfaces on the NID's net.
	Gateway nid.NID       `json:"gateway,omitzero"`
	FarSide []lnet.PingNI `json:"far_side,omitempty"`
	// Retransmits and MTU are those of the first hop, if that is on tcp.
	Retransmits uint32 `json:"retransmits,omitempty"`
	MTU         int    `json:"mtu,omitempty"`
	// AdvertisedBy is set if no target named this NID, and a peer did.
	AdvertisedBy nid.NID `json:"advertised_by,omitzero"`
	// Targets lists the MDTs and OSTs that the NID's node can serve, such as demo-OST0001.
	Targets []string `json:"targets,omitempty"`
	// FileSystem is the name that a verdict is about.
	FileSystem string  `json:"filesystem,omitempty"`
	Verdict    Verdict `json:"verdict"`
	// Skipped is true if the Verdict is [Unknown].
	Skipped bool `json:"skipped,omitempty"`
	// Optional marks what is no claim: a NID that a mount would pass over, as one on a net that this host lacks.
	Optional bool    `json:"optional,omitempty"`
	Seconds  float64 `json:"seconds"`
}

// Failed reports whether the NID was tested and did not pass. That nothing has failed does not mean that all has passed: see [Sum].
func (r Result) Failed() bool { return !r.OK && !r.Skipped }

func (r *Result) conclude(v Verdict) { r.Verdict, r.OK, r.Skipped = v, v == Pass, v == Unknown }

func (r *Result) notTested(evidence, advice string) {
	r.conclude(Unknown)
	r.Fault, r.Evidence, r.Cause, r.Advice = FaultNotTested, evidence, evidence, advice
}

// Sum is [Fail] if any claim has failed, or else [Unknown] if any could not be tested, or else [Pass].
func Sum(results []Result) Verdict {
	var claims []Verdict
	for _, r := range results {
		if !r.Optional {
			claims = append(claims, r.Verdict)
		}
	}
	return verdict.Sum(claims...)
}

// Options holds the optional parts of a check.
type Options struct {
	// Timeout bounds the whole check: 10 s.
	Timeout time.Duration
	// Bulk also moves data each way, which needs a selftest server on the peer.
	Bulk bool
	// OnePing leaves out the further pings that look for packet loss, for a check that is repeated often.
	OnePing bool
	// TakeNoNID tests as if another node had each of this host's NIDs. A check that is repeated often then never stands in the way of a kernel that starts.
	TakeNoNID bool
	// Source, if set, is the local NID to test from.
	Source nid.NID
	// Node, if set, is a running node to test from. Otherwise the check starts its own, with the rest of these.
	Node *lnet.Node
	// Config, if set, describes the node to test as: its interfaces, routes and ports. The default
	// is the kernel's LNet, or else what the host's files would make of it. Without either, each NID is tested from the address that IP routes to it.
	Config *lnet.Config
	// AcceptPort and Service are the peers' TCP and RDMA ports: that node's, or else 988 and 987.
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
// A NID on another net is tested through each gateway. For a mount string, the MGS is asked for
// the file system's servers, and those are tested too.
//
// There is a result for each distinct NID, gateway and local interface, in the order of the targets, with advertised NIDs after
// their peer. The servers follow, and last a verdict for each mount string. Run fails only on a bad target or
// option, or if ctx is cancelled. It returns within half a second of the timeout or of ctx's deadline; a
// connection that is slow to close then does so in the background.
//
// Where only the kernel's LNet can send, Run asks it for a ping. One that waits for a
// connection cannot be interrupted, and can delay the exit of the process by about 50 s.
func Run(ctx context.Context, targets []string, o Options) ([]Result, error) {
	names, mounts, err := parse(targets)
	if err != nil {
		return nil, err
	}
	if o.Timeout < 0 {
		return nil, fmt.Errorf("the timeout %v is negative", o.Timeout)
	}
	limited, cancel := context.WithTimeout(ctx, cmp.Or(o.Timeout, 10*time.Second))
	defer cancel()
	r := newRun(limited, o)
	r.start(names, mounts)
	tested, closed := make(chan struct{}), make(chan struct{})
	go func() {
		r.running.Wait()
		close(tested)
	}()
	go func() {
		r.watch(tested, cancel)
		r.close()
		close(closed)
	}()
	isClosedWithin(limited, tested)
	if ctx.Err() == context.Canceled {
		return nil, context.Cause(ctx)
	}
	await(tested, reportTime)
	results := r.results()
	if !isClosedWithin(limited, closed) {
		await(closed, closeTime)
	}
	return results, nil
}

// isClosedWithin waits until done is closed, or ctx ends.
func isClosedWithin(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

func await(done <-chan struct{}, limit time.Duration) {
	select {
	case <-done:
	case <-time.After(limit):
	}
}
