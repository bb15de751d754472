package lab

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"github.com/lnetd/lnetd/test/internal/lab/remote"
)

//go:embed sandbox.sh
var sandboxScript string

// Sandbox is a guest on the host's own kernel, for what needs no RDMA. It has a throwaway copy
// of the host's files, its own processes and host name, and no network but loopback.
type Sandbox struct {
	*Guest
	// Close ends every process in it at once, and drops its files. It may be called again.
	Close func() error
	pid   string // of a process in its namespaces
}

// sandboxAgent runs on the host, and starts each command inside.
type sandboxAgent struct {
	*remote.Agent
	pid string
}

func (a sandboxAgent) Start(line string, pid *int) error {
	return a.Agent.Start(fmt.Sprintf("exec nsenter --target %s --mount --net --uts --ipc --pid=/proc/%[1]s/ns/pid_for_children "+
		"env -u LNETD_SOCKET -u XDG_RUNTIME_DIR -u MAKEFLAGS TMPDIR=/tmp sh -c '%s'", a.pid, strings.ReplaceAll(line, "'", `'\''`)), pid)
}

// NewSandbox starts a sandbox. Only what it writes in the shared folders reaches the host.
func NewSandbox(hostname string, shared ...string) (*Sandbox, error) {
	if os.Geteuid() != 0 {
		return nil, fmt.Errorf("%w: a sandbox needs root", ErrUnavailable)
	}
	scratch, err := os.MkdirTemp("", "lnetd-sandbox")
	if err != nil {
		return nil, err
	}
	first := exec.Command("unshare", append([]string{"--mount", "--net", "--uts", "--ipc", "--pid", "--kill-child", "sh", "-ec", sandboxScript, "sh", scratch, hostname}, shared...)...)
	var stderr strings.Builder
	first.Stderr = &stderr
	lifeline, inErr := first.StdinPipe()
	ready, outErr := first.StdoutPipe()
	if err := errors.Join(inErr, outErr, first.Start()); err != nil {
		return nil, errors.Join(err, os.Remove(scratch))
	}
	s := &Sandbox{Guest: new(Guest), pid: strconv.Itoa(first.Process.Pid)}
	s.Close = sync.OnceValue(func() error { return errors.Join(lifeline.Close(), first.Wait(), os.Remove(scratch)) })
	if _, err := bufio.NewReader(ready).ReadString('\n'); errors.Is(err, io.EOF) {
		closed := s.Close()
		return nil, fmt.Errorf("%w: cannot make a sandbox: %w: %s", ErrUnavailable, closed, &stderr)
	}
	server := rpc.NewServer()
	if err := server.RegisterName("Agent", sandboxAgent{remote.NewAgent(), s.pid}); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	near, far := net.Pipe()
	go server.ServeConn(far)
	s.agent = rpc.NewClient(near)
	return s, nil
}

// Plug joins the sandbox's eth0 to a new interface of hub, with the name port.
func (s *Sandbox) Plug(ctx context.Context, hub *Sandbox, port string) error {
	_, err := command(ctx, "", "ip", "link", "add", "name", "eth0", "netns", s.pid, "type", "veth", "peer", "name", port, "netns", hub.pid)
	return err
}
