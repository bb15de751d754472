package kernel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

// HelperCommand is the argument on which a program that uses a [Helper] must run [ServeHelper]. Users see it in ps, and the manual names it.
const HelperCommand = "kernel-ping"

// maxPings bounds the helper's threads.
const maxPings = 256

// Helper is a [Device] whose requests run in a second process. A process cannot exit while it has a thread in the kernel, where
// a ping can wait 50 s for a connection, and any request for ever on a wedged LNet. The helper ends by itself, after its parent,
// and first ends any selftest session that the parent has left.
type Helper struct {
	start   func() (*rpc.Client, error)
	slots   chan struct{} // one for each ping in progress
	overdue overdue

	mu     sync.Mutex
	client *rpc.Client
}

// NewHelper returns a helper that starts with its first request.
func NewHelper() *Helper { return &Helper{start: startHelper, slots: make(chan struct{}, maxPings)} }

type pipes struct {
	io.Reader
	io.WriteCloser
}

func startHelper() (*rpc.Client, error) {
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"lnetd", HelperCommand}, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}} // it outlives a kill of the group
	requests, inErr := cmd.StdinPipe()
	replies, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, fmt.Errorf("the process that asks the kernel cannot start: %w", err)
	}
	return jsonrpc.NewClient(pipes{replies, requests}), nil
}

// Request is a call of a [Device] on its way to the helper.
type Request struct {
	Method   string
	From, To nid.NID `json:",omitzero"`
	Peers    []nid.NID
	Timeout  time.Duration
	Place    int
	Order    Order
}

// Answer has the result of whichever method was called.
type Answer struct {
	Reply    Reply
	Health   int
	Peer     []PeerNI
	Messages Messages
	Node     localnode.Node
	Counters Counters
	Outcome  Outcome
	Errno    syscall.Errno // which an error's text would lose
}

// send passes a request to the helper, and returns the function that waits for its answer.
func (h *Helper) send(r Request) (wait func() (Answer, error)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var answer Answer
	if h.client == nil {
		client, err := h.start()
		if err != nil {
			return func() (Answer, error) { return answer, err }
		}
		h.client = client
	}
	call := h.client.Go("Kernel.Ask", r, &answer, nil)
	select {
	case <-call.Done:
		if errors.Is(call.Error, rpc.ErrShutdown) { // the helper was killed, and the next request starts another
			h.client = nil
		}
		call.Done <- call
	default:
	}
	return func() (Answer, error) {
		<-call.Done
		if answer.Errno != 0 {
			return answer, answer.Errno
		}
		return answer, call.Error
	}
}

// ask is for the requests that wait for no network. They count as one kind, since a wedged LNet holds up all of them.
func (h *Helper) ask(r Request) (Answer, error) {
	return awaitBriefly(&h.overdue, "query", func() (Answer, error) {
		wait := h.send(r)
		return wait()
	})
}

// Ping implements [Device]. It first waits for an overdue ping on the same path, so that those to a dead node do not pile up in the kernel.
func (h *Helper) Ping(ctx context.Context, from, to nid.NID) (Reply, error) {
	kind := fmt.Sprintf("ping from %v to %v", from, to)
	if returned := h.overdue.find(kind); returned != nil {
		select {
		case <-returned:
		case <-ctx.Done():
			return Reply{}, context.Cause(ctx)
		}
	}
	select {
	case h.slots <- struct{}{}:
		defer func() { <-h.slots }()
	case <-ctx.Done():
		return Reply{}, context.Cause(ctx)
	}
	wait := h.send(Request{Method: "Ping", From: from, To: to, Timeout: timeLeft(ctx)})
	answer, err := await(ctx, &h.overdue, kind, wait)
	return answer.Reply, err
}

// Selftest is for [Host.Selftest].
func (h *Helper) Selftest(ctx context.Context, o Order) (Outcome, error) {
	wait := h.send(Request{Method: "Selftest", Order: o})
	answer, err := await(ctx, &h.overdue, "selftest", wait)
	return answer.Outcome, err
}

// LocalHealth implements [Device].
func (h *Helper) LocalHealth(id nid.NID) (int, error) {
	answer, err := h.ask(Request{Method: "LocalHealth", To: id})
	return answer.Health, err
}

// Peer implements [Device].
func (h *Helper) Peer(ids ...nid.NID) ([]PeerNI, error) {
	answer, err := h.ask(Request{Method: "Peer", Peers: ids})
	return answer.Peer, err
}

// LocalMessages implements [Device].
func (h *Helper) LocalMessages(place int) (Messages, error) {
	answer, err := h.ask(Request{Method: "LocalMessages", Place: place})
	return answer.Messages, err
}

// Node implements [Device].
func (h *Helper) Node() (localnode.Node, error) {
	answer, err := h.ask(Request{Method: "Node"})
	return answer.Node, err
}

// Counters implements [Device].
func (h *Helper) Counters() (Counters, error) {
	answer, err := h.ask(Request{Method: "Counters"})
	return answer.Counters, err
}

type service struct {
	device  Device
	console *console
}

// Ask is called through net/rpc.
func (s service) Ask(r Request, a *Answer) (err error) {
	switch r.Method {
	case "Ping":
		a.Reply, err = ping(r.From, r.To, r.Timeout)
		return err // with its text, which says more than its Errno
	case "Selftest":
		a.Outcome, err = s.console.do(r.Order)
	case "LocalHealth":
		a.Health, err = s.device.LocalHealth(r.To)
	case "Peer":
		a.Peer, err = s.device.Peer(r.Peers...)
	case "LocalMessages":
		a.Messages, err = s.device.LocalMessages(r.Place)
	case "Node":
		a.Node, err = s.device.Node()
	case "Counters":
		a.Counters, err = s.device.Counters()
	}
	if errors.As(err, &a.Errno) {
		return nil
	}
	return err
}

// ServeHelper is the second process. It returns once its input has ended, and so have its requests.
func ServeHelper(in io.Reader, out io.WriteCloser) error { return serve(ioctls{}, in, out) }

func serve(device Device, in io.Reader, out io.WriteCloser) error {
	server, s := rpc.NewServer(), service{device, new(console)}
	if err := server.RegisterName("Kernel", s); err != nil {
		return err
	}
	server.ServeCodec(jsonrpc.NewServerCodec(pipes{in, out}))
	return s.console.release()
}
