package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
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

func TestReloading(t *testing.T) {
	const first = "net: [{net type: tcp, nid: 127.0.8.1@tcp}]\n"
	files := newShell(t, 0)
	path, options := files.file(first), files.file("options ksocklnd peer_credits=4 credits=99\n")
	s := startService(t, "--config", path, "--config", options, "--credits", "77")
	s.expect("^READY=1\nSTATUS=.*127.0.8.1@tcp")
	s.shows("net show -v", "peer_credits: 4", " credits: 77")
	rewrite := func(text, status string) {
		t.Helper()
		must(t, os.WriteFile(path, []byte(text), 0o600))
		s.reload(status)
	}
	rewrite(first+"net: [{net type: tcp1, nid: 127.0.8.5@tcp1}]\nglobal: {retry_count: 1}\n", `127.0.8.5@tcp1\]$`)
	running := s.ok("export --backup")
	rewrite(first+"global: {retry_count: many}\n", "failed: .*line 2: retry_count")
	rewrite("", "failed: the files no longer name any net")
	s.same("after bad files", running, s.ok("export --backup"))
	rewrite(first, `\[127.0.8.1@tcp\]$`)
	s.shows("global show", "retry_count: 2")
	running = s.ok("export --backup")
	s.all("lnet unconfigure", "lnet configure --all")
	s.same("after configuring again", running, s.ok("export --backup"))
	files.fails("serve --config "+files.file("options lnet network=tcp\n"), exitFailure, "line 1: lnet has no option")
}

func TestAKilledDaemonsSocketIsReplaced(t *testing.T) {
	s := startService(t, "--nid", "127.0.8.1@tcp")
	s.expect("^READY=1")
	must(t, s.process.Process.Kill())
	_, err := s.process.Process.Wait()
	must(t, err)
	s.fails("net show", exitFailure, "no daemon is running")
	s.serve("--nid 127.0.8.1@tcp")
	s.shows("net show", "127.0.8.1@tcp")
}

func TestWhoMayChangeTheNode(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can be other users")
	}
	s := newShell(t, testnet.FreePort(t))
	s.serve("--nid 127.0.8.1@tcp")
	dir := filepath.Dir(s.socket)
	program, err := os.ReadFile("/proc/self/exe")
	must(t, errors.Join(err, os.Chmod(dir, 0o755), os.WriteFile(dir+"/"+lnetctlName, program, 0o755)))
	const nobody = 65534
	own, many := uint32(os.Getegid()), make([]uint32, 100)
	for i := range many {
		many[i] = own + uint32(i)
	}
	as := func(who syscall.Credential, line string) (string, error) {
		cmd := exec.Command(dir+"/"+lnetctlName, strings.Fields(line+" --socket "+s.socket)...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &who}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	stranger := syscall.Credential{Uid: nobody, Gid: nobody}
	for _, line := range []string{"export", "stats show", "fault drop show"} {
		if out, err := as(stranger, line); err != nil {
			t.Errorf("%s: %v\n%s", line, err, out)
		}
	}
	for _, line := range []string{"set retry_count 1", "import", "ping 127.0.8.1@tcp", "discover 127.0.8.1@tcp", "stats reset", "fault drop add -s * -r 1", "net set --all --health 1", "lnet configure --all"} {
		if out, err := as(stranger, line); err == nil || !strings.Contains(out, "permission denied: only root") {
			t.Errorf("%s: %v\n%s", line, err, out)
		}
	}
	s.shows("global show", "retry_count: 2")
	for _, member := range []syscall.Credential{{Uid: nobody, Gid: own}, {Uid: nobody, Gid: nobody, Groups: many}} {
		if out, err := as(member, "set retry_count 1"); err != nil {
			t.Errorf("%+v: %v\n%s", member, err, out)
		}
	}
	s.shows("global show", "retry_count: 1")
}
