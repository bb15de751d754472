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
	"time"

	"github.com/lnetd/lnetd/nid"
)

// HelperCommand is the argument on which a program that uses a [Helper] must run [ServeHelper].
const HelperCommand = "kernel-ping"

// maxPings bounds the helper's threads.
const maxPings = 256

// Helper is a [Device] whose pings run in a second process. A ping that waits for a connection cannot be
// interrupted for about 50 s, and a process cannot exit meanwhile. The helper ends by itself, after its parent.
type Helper struct {
	ioctls
	client func() (*rpc.Client, error)
	slots  chan struct{}
}

// NewHelper returns a helper that starts with its first ping.
func NewHelper() *Helper {
	return &Helper{client: sync.OnceValues(startHelper), slots: make(chan struct{}, maxPings)}
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

func startHelper() (*rpc.Client, error) {
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"lnetd", HelperCommand}}
	requests, inErr := cmd.StdinPipe()
	replies, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, fmt.Errorf("the process that asks the kernel for pings cannot start: %w", err)
	}
	return jsonrpc.NewClient(pipes{replies, requests}), nil
}

// PingRequest is a ping on its way to the helper.
type PingRequest struct {
	From, To nid.NID
	Timeout  time.Duration
}

// Ping implements [Device].
func (h *Helper) Ping(ctx context.Context, from, to nid.NID) (Reply, error) {
	client, err := h.client()
	if err != nil {
		return Reply{}, err
	}
	select {
	case h.slots <- struct{}{}:
		defer func() { <-h.slots }()
	case <-ctx.Done():
		return Reply{}, context.Cause(ctx)
	}
	var reply Reply
	select {
	case call := <-client.Go("Kernel.Ping", PingRequest{from, to, timeLeft(ctx)}, &reply, nil).Done:
		return reply, call.Error
	case <-ctx.Done():
		return Reply{}, context.Cause(ctx)
	}
}

type pingService struct{}

// Ping is called through net/rpc.
func (pingService) Ping(r PingRequest, reply *Reply) error { return ping(r, reply) }

// ServeHelper is the second process. It returns once its input has ended, and so have its pings.
func ServeHelper(in io.Reader, out io.WriteCloser) error {
	server := rpc.NewServer()
	if err := server.RegisterName("Kernel", pingService{}); err != nil {
		return err
	}
	server.ServeCodec(jsonrpc.NewServerCodec(pipes{in, out}))
	return nil
}
