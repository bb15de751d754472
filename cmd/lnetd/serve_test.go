package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/testnet"
)

// service is a daemon in a process of its own, for which the test is the service manager.
type service struct {
	*shell
	process *exec.Cmd
	manager *net.UnixConn
}

func startService(t *testing.T, flags ...string) *service {
	t.Helper()
	s := &service{shell: newShell(t, testnet.FreePort(t))}
	var err error
	s.manager, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: s.socket + ".notify"})
	must(t, err)
	s.process = exec.Command(os.Args[0], append([]string{"serve", "--socket", s.socket, "--accept-port", fmt.Sprint(s.port)}, flags...)...)
	s.process.Env, s.process.Stderr = append(os.Environ(), "NOTIFY_SOCKET="+s.socket+".notify"), t.Output()
	must(t, s.process.Start())
	t.Cleanup(func() {
		_ = s.process.Process.Kill() // it may have ended
		_ = s.process.Wait()
		must(t, s.manager.Close())
	})
	return s
}

// expect reads the next notification.
func (s *service) expect(pattern string) {
	s.t.Helper()
	must(s.t, s.manager.SetReadDeadline(time.Now().Add(time.Minute)))
	message := make([]byte, 4096)
	n, err := s.manager.Read(message)
	if must(s.t, err); !regexp.MustCompile(pattern).Match(message[:n]) {
		s.t.Fatalf("the service manager got %q, want %q", message[:n], pattern)
	}
}

func (s *service) reload(status string) {
	s.t.Helper()
	must(s.t, s.process.Process.Signal(syscall.SIGHUP))
	s.expect(`^RELOADING=1\nMONOTONIC_USEC=[1-9]\d*\n$`)
	s.expect("^READY=1\nSTATUS=.*" + status)
}

func TestTheServiceManagerIsKeptInformed(t *testing.T) {
	s := startService(t, "--nid", "127.0.8.1@tcp")
	s.expect("^READY=1\nSTATUS=.*127.0.8.1@tcp")
	s.ok("net show") // ready means that commands work
	s.reload("127.0.8.1@tcp")
	must(t, s.process.Process.Signal(syscall.SIGTERM))
	s.expect("^STOPPING=1$")
	must(t, s.process.Wait())
}
