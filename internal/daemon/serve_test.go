package daemon_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestMain(m *testing.M) { clitest.Main(m) }

var must = testnet.Must

// service is a daemon in a process of its own, for which the test is the service manager.
type service struct {
	*clitest.Shell
	process *exec.Cmd
	manager *net.UnixConn
}

func startService(t *testing.T, flags ...string) *service {
	t.Helper()
	return startLogging(t, t.Output(), flags...)
}

func startLogging(t *testing.T, log io.Writer, flags ...string) *service {
	t.Helper()
	s := &service{Shell: clitest.NewShell(t, testnet.FreePort(t))}
	var err error
	s.manager, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: s.Socket + ".notify"})
	must(t, err)
	s.process = exec.Command(os.Args[0], append([]string{"serve", "--socket", s.Socket, "--accept-port", fmt.Sprint(s.Port)}, flags...)...)
	s.process.Env = append(os.Environ(), "NOTIFY_SOCKET="+s.Socket+".notify")
	s.process.Stderr = log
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
	s.T.Helper()
	must(s.T, s.manager.SetReadDeadline(time.Now().Add(time.Minute)))
	message := make([]byte, 4096)
	n, err := s.manager.Read(message)
	must(s.T, err)
	if !regexp.MustCompile(pattern).Match(message[:n]) {
		s.T.Fatalf("the service manager got %q, want %q", message[:n], pattern)
	}
}

func (s *service) reload(status string) {
	s.T.Helper()
	must(s.T, s.process.Process.Signal(syscall.SIGHUP))
	s.expect(`^RELOADING=1\nMONOTONIC_USEC=[1-9]\d*\n$`)
	s.expect("^READY=1\nSTATUS=.*" + status)
}

func TestTheServiceManagerIsKeptInformed(t *testing.T) {
	s := startService(t, "--nid", "127.0.8.1@tcp")
	s.expect("^READY=1\nSTATUS=.*127.0.8.1@tcp")
	s.OK("net show") // ready means that commands work
	s.reload("127.0.8.1@tcp")
	must(t, s.process.Process.Signal(syscall.SIGTERM))
	s.expect("^STOPPING=1$")
	must(t, s.process.Wait())
}

func TestReloading(t *testing.T) {
	const first = "net: [{net type: tcp, nid: 127.0.8.1@tcp}]\n"
	files := clitest.NewShell(t, 0)
	path, options := files.File(first), files.File("options ksocklnd peer_credits=4 credits=99\n")
	s := startService(t, "--config", path, "--config", options, "--credits", "77")
	s.expect("^READY=1\nSTATUS=.*127.0.8.1@tcp")
	s.Shows("net show -v", "peer_credits: 4", " credits: 77")
	rewrite := func(text, status string) {
		t.Helper()
		must(t, os.WriteFile(path, []byte(text), 0o600))
		s.reload(status)
	}
	rewrite(first+"net: [{net type: tcp1, nid: 127.0.8.5@tcp1}]\nglobal: {retry_count: 1}\n", `127.0.8.5@tcp1\]$`)
	running := s.OK("export --backup")
	rewrite(first+"global: {retry_count: many}\n", "failed: .*line 2: retry_count")
	rewrite("", "failed: the files no longer name any net")
	s.Same("after bad files", running, s.OK("export --backup"))
	rewrite(first, `\[127.0.8.1@tcp\]$`)
	s.Shows("global show", "retry_count: 2")
	running = s.OK("export --backup")
	s.All("lnet unconfigure", "lnet configure --all")
	s.Same("after configuring again", running, s.OK("export --backup"))
	files.Fails("serve --config "+files.File("options lnet network=tcp\n"), cmdline.ExitFailure, "line 1: lnet has no option")
}

func TestAReloadKeepsWhatCommandsChanged(t *testing.T) {
	const nets = "net: [{net type: tcp, nid: 127.0.8.1@tcp}, {net type: tcp1, nid: 127.0.8.5@tcp1}]\n"
	path := clitest.NewShell(t, 0).File(nets)
	s := startService(t, "--config", path)
	s.expect("^READY=1")
	s.All("set routing 1", "route add --net tcp7 --gateway 127.0.8.9@tcp", "set retry_count 1")
	running := s.OK("export --backup")
	s.reload("serving")
	s.Same("after an unchanged file", running, s.OK("export --backup"))
	must(t, os.WriteFile(path, []byte(nets+"route: [{net: tcp8, gateway: 127.0.8.9@tcp}]\n"), 0o600))
	s.reload("serving")
	s.Shows("export --backup", "net: tcp7", "net: tcp8", "retry_count: 1")
	s.Shows("routing show", "enable: 1")
}

func TestAKilledDaemonsSocketIsReplaced(t *testing.T) {
	s := startService(t, "--nid", "127.0.8.1@tcp")
	s.expect("^READY=1")
	must(t, s.process.Process.Kill())
	_, err := s.process.Process.Wait()
	must(t, err)
	s.Fails("net show", cmdline.ExitFailure, "no daemon is running")
	s.Serve("--nid 127.0.8.1@tcp")
	s.Shows("net show", "127.0.8.1@tcp")
}
