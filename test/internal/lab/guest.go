package lab

import (
	"context"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/test/internal/lab/remote"
)

// Status is a command's output, and its exit code once it has ended.
type Status = remote.Status

// Guest is one running machine.
type Guest struct {
	Number                     int
	qemu                       *exec.Cmd
	exited                     chan struct{}
	console, control, lastRail string
	arguments                  []string
	agent                      *rpc.Client
}

// NID returns the guest's NID on "o2ib", which is on the first rail, or on "tcp", which is on the second.
func (g *Guest) NID(net string) string {
	if net == "o2ib" {
		return fmt.Sprintf("192.0.2.%d@%s", g.Number, net)
	}
	return fmt.Sprintf("198.51.100.%d@%s", g.Number, net)
}

func (g *Guest) close() {
	if g.qemu != nil {
		_ = g.qemu.Process.Kill() // it may have crashed
		<-g.exited
	}
	if g.agent != nil {
		_ = g.agent.Close()
	}
}

// launch starts the machine, and returns once QEMU has opened its sockets.
func (g *Guest) launch(ctx context.Context) error {
	qemu, exited := exec.Command("qemu-system-x86_64", g.arguments...), make(chan struct{})
	qemu.Stderr, qemu.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := qemu.Start(); err != nil {
		return err
	}
	g.qemu, g.exited = qemu, exited
	go func() {
		_ = qemu.Wait() // it is killed in the end
		close(exited)
	}()
	for {
		if _, err := os.Stat(g.lastRail); err == nil {
			if socket, err := net.Dial("unix", g.control); err == nil {
				g.agent = rpc.NewClient(socket)
				return nil
			}
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-exited:
			return fmt.Errorf("QEMU did not start guest %d; the lab needs QEMU 7.2 or later", g.Number)
		case <-ctx.Done():
			return fmt.Errorf("QEMU did not open the sockets of guest %d: %w", g.Number, ctx.Err())
		}
	}
}

// Crash cuts the power of guest A, which is the one that plugs into the rails, and waits until it is ready again.
func (g *Guest) Crash(ctx context.Context) error {
	g.close()
	time.Sleep(time.Second) // for guest B's QEMU to listen again
	if err := g.launch(ctx); err != nil {
		return err
	}
	_, err := g.Output(ctx, "true")
	return err
}

// Console returns what the guest has printed on its console.
func (g *Guest) Console() string {
	text, _ := os.ReadFile(g.console)
	return string(text)
}

func call[In, Out int | string | remote.Signal | Status](ctx context.Context, g *Guest, method string, in In) (Out, error) {
	var none Out
	out := new(Out)
	select {
	case c := <-g.agent.Go("Agent."+method, in, out, nil).Done:
		if c.Error != nil {
			return none, fmt.Errorf("guest %d: %w; its console:\n%s", g.Number, c.Error, g.Console())
		}
		return *out, nil
	case <-ctx.Done():
		return none, fmt.Errorf("guest %d: %w; its console:\n%s", g.Number, ctx.Err(), g.Console())
	}
}

// Process is a command in a guest.
type Process struct {
	PID   int
	guest *Guest
	line  string
}

// Start begins a shell command line.
func (g *Guest) Start(ctx context.Context, line string) (*Process, error) {
	pid, err := call[string, int](ctx, g, "Start", line)
	return &Process{pid, g, line}, err
}

// String returns the command line.
func (p *Process) String() string { return p.line }

// Wait returns once the command has ended. If ctx ends first, it kills the command and reports its output.
func (p *Process) Wait(ctx context.Context) (Status, error) {
	status, err := call[int, Status](ctx, p.guest, "Wait", p.PID)
	if err != nil {
		status, _ = p.Signal(syscall.SIGKILL)
		err = fmt.Errorf("%s: %w\nits output:\n%s%s", p.line, err, status.Stdout, status.Stderr)
	}
	return status, err
}

// Signal signals the command, unless it has ended, and returns its output so far.
func (p *Process) Signal(signal syscall.Signal) (Status, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return call[remote.Signal, Status](ctx, p.guest, "Kill", remote.Signal{PID: p.PID, Signal: signal})
}

// Await waits until the command has printed text.
func (p *Process) Await(ctx context.Context, text string) error {
	for ; ; time.Sleep(100 * time.Millisecond) {
		status, err := call[int, Status](ctx, p.guest, "Peek", p.PID)
		if err != nil {
			return fmt.Errorf("%s has not printed %q: %w", p.line, text, err)
		}
		output := status.Stdout + status.Stderr
		if strings.Contains(output, text) {
			return nil
		}
		if status.Ended {
			return fmt.Errorf("%s ended without printing %q:\n%s", p.line, text, output)
		}
	}
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop(ctx context.Context) (Status, error) {
	// After a pause, a sandbox's nsenter can stop itself again, and would never report the end.
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGCONT} {
		if status, err := p.Signal(signal); err != nil {
			return status, err
		}
	}
	return p.Wait(ctx)
}

// Run runs a command line to its end, whatever its exit code.
func (g *Guest) Run(ctx context.Context, line string) (Status, error) {
	p, err := g.Start(ctx, line)
	if err != nil {
		return Status{}, err
	}
	return p.Wait(ctx)
}

// Output runs a command line that must succeed, and returns its standard output.
func (g *Guest) Output(ctx context.Context, line string) (string, error) {
	status, err := g.Run(ctx, line)
	if err == nil && status.Code != 0 {
		err = fmt.Errorf("guest %d: %s: exit code %d, want 0:\n%s%s", g.Number, line, status.Code, status.Stdout, status.Stderr)
	}
	return status.Stdout, err
}

// Serve starts a command line that runs "lnetd serve", and waits until the daemon is ready.
func (g *Guest) Serve(ctx context.Context, line string) (*Process, error) {
	p, err := g.Start(ctx, "exec "+line)
	if err == nil {
		err = p.Await(ctx, "\tready\t")
	}
	return p, err
}
