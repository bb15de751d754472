// Package remote is how the host runs commands in a guest, over net/rpc.
package remote

import (
	"bytes"
	"fmt"
	"os/exec"
	"sync"
	"syscall"
)

// Status is a command's output so far, and its exit code once it has ended.
type Status struct {
	Stdout, Stderr string
	Ended          bool
	Code           int // -1 after a signal
}

// Signal asks for a signal to a command.
type Signal struct {
	PID    int
	Signal syscall.Signal
}

type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

type process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{}
}

// Agent is the service in the guest.
type Agent struct {
	mu        sync.Mutex
	processes map[int]*process
}

// NewAgent returns an agent that has started nothing.
func NewAgent() *Agent { return &Agent{processes: map[int]*process{}} }

// Start runs a shell command line in a process group of its own.
func (a *Agent) Start(line string, pid *int) error {
	p := &process{cmd: exec.Command("/bin/sh", "-c", line), ended: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = &p.stdout, &p.stderr, &syscall.SysProcAttr{Setpgid: true}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = p.cmd.Wait() // the exit code tells
		close(p.ended)
	}()
	a.mu.Lock()
	defer a.mu.Unlock()
	*pid = p.cmd.Process.Pid
	a.processes[*pid] = p
	return nil
}

func (a *Agent) find(pid int) (*process, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if p := a.processes[pid]; p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("the agent did not start %d", pid)
}

// Peek reports on a command without waiting.
func (a *Agent) Peek(pid int, status *Status) error {
	p, err := a.find(pid)
	if err != nil {
		return err
	}
	select {
	case <-p.ended:
		status.Ended, status.Code = true, p.cmd.ProcessState.ExitCode()
	default:
	}
	status.Stdout, status.Stderr = p.stdout.String(), p.stderr.String()
	return nil
}

// Wait reports on a command once it has ended.
func (a *Agent) Wait(pid int, status *Status) error {
	p, err := a.find(pid)
	if err != nil {
		return err
	}
	<-p.ended
	return a.Peek(pid, status)
}

// Kill signals a command's process group, unless it has ended.
func (a *Agent) Kill(s Signal, status *Status) error {
	if err := a.Peek(s.PID, status); err != nil || status.Ended {
		return err
	}
	_ = syscall.Kill(-s.PID, s.Signal) // it may be ending
	return nil
}
