// Package clitest runs lnetd's commands inside a test.
package clitest

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lnetd/lnetd/internal/cli"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

// Main is a TestMain that lets the test binary be a daemon, as for a bench with no target.
func Main(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "serve" {
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	status := Run(ctx, os.Args[1:], "", os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// Run carries out a command line, and returns its exit status.
func Run(ctx context.Context, args []string, stdin string, out, log io.Writer) int {
	app := &cmdline.App{In: strings.NewReader(stdin), Out: out, Log: log}
	return app.Run(ctx, cli.Tree(app, ""), args)
}

// Shell runs commands with one control socket and one accept port.
type Shell struct {
	T      *testing.T
	Socket string
	Port   uint16
}

// NewShell returns a shell whose socket has no daemon yet.
func NewShell(t *testing.T, port uint16) *Shell {
	t.Helper()
	dir, err := os.MkdirTemp("", "") // t.TempDir can be too long for a socket
	testnet.Must(t, err)
	t.Cleanup(func() { testnet.Must(t, os.RemoveAll(dir)) })
	return &Shell{t, filepath.Join(dir, "socket"), port}
}

// Run carries out a command line, in which $PORT stands for the flag that sets the accept port.
func (s *Shell) Run(ctx context.Context, line string) (code int, out, log string) {
	var stdout, stderr strings.Builder
	args := strings.Fields("--socket " + s.Socket + " " + strings.ReplaceAll(line, "$PORT", fmt.Sprint("--accept-port ", s.Port)))
	code = Run(ctx, args, "", &stdout, &stderr)
	return code, stdout.String(), stderr.String()
}

// OK wants a command to succeed, and returns its output.
func (s *Shell) OK(line string) string {
	s.T.Helper()
	code, out, log := s.Run(s.T.Context(), line)
	if code != 0 {
		s.T.Fatalf("%s: exit %d, want 0: %s", line, code, log)
	}
	return out
}

// Fails wants a command to exit with wantCode and one message that holds want. It returns the output.
func (s *Shell) Fails(line string, wantCode int, want string) string {
	s.T.Helper()
	code, out, log := s.Run(s.T.Context(), line)
	if code != wantCode || !strings.Contains(log, want) || strings.Count("\n"+log, "\nlnetd: ") != 1 {
		s.T.Errorf("%s: exit %d, want %d with one message that holds %q:\n%s", line, code, wantCode, want, log)
	}
	return out
}

// Serve runs a daemon until the test ends.
func (s *Shell) Serve(flags string) {
	s.T.Helper()
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan int, 1)
	go func() {
		code, _, _ := s.Run(ctx, "serve $PORT --accept all --log-level error "+flags)
		ended <- code
	}()
	s.T.Cleanup(func() {
		stop()
		if code := <-ended; code != 0 {
			s.T.Errorf("the daemon exited with %d, want 0", code)
		} else if _, err := os.Stat(s.Socket); err == nil {
			s.T.Error("the daemon left its socket")
		}
	})
	testnet.Eventually(s.T, "the daemon is ready", func() bool {
		_, err := control.Dial(ctx, s.Socket)
		return err == nil || len(ended) > 0
	})
}

// All wants each command to succeed.
func (s *Shell) All(lines ...string) {
	s.T.Helper()
	for _, line := range lines {
		s.OK(line)
	}
}

// Shows wants a command's output to hold each of wants.
func (s *Shell) Shows(line string, wants ...string) {
	s.T.Helper()
	out := s.OK(line)
	for _, want := range wants {
		if !strings.Contains(out, want) {
			s.T.Errorf("%s: want %q in:\n%s", line, want, out)
		}
	}
}

// File writes a configuration file, and returns its path.
func (s *Shell) File(text string) string {
	s.T.Helper()
	path := filepath.Join(s.T.TempDir(), "lnet.conf")
	testnet.Must(s.T, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Same wants two texts to be equal.
func (s *Shell) Same(what, want, got string) {
	s.T.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		s.T.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
