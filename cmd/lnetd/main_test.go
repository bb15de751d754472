package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lnetd/lnetd/internal/cli/lnetctl"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

// TestMain lets the test binary be lnetctl.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == lnetctl.Name {
		main()
	}
	os.Exit(m.Run())
}

var must = testnet.Must

func TestALinkNamedLnetctl(t *testing.T) {
	s := clitest.NewShell(t, testnet.FreePort(t))
	s.Serve("--nid 127.0.8.1@tcp")
	program, err := os.Executable()
	link := filepath.Join(t.TempDir(), lnetctl.Name)
	must(t, errors.Join(err, os.Symlink(program, link)))
	for args, want := range map[string]string{"net show": "net:\n    - net type: lo\n", "bench": `lnetctl: unknown command "bench"`, "net help": "lnetctl net [command]"} {
		cmd := exec.Command(link, strings.Fields(args)...)
		cmd.Env = append(os.Environ(), "LNETD_SOCKET="+s.Socket, "LNETD_LAYOUT=2.15")
		if out, err := cmd.CombinedOutput(); !strings.Contains(string(out), want) || (err != nil) != (args == "bench") {
			t.Errorf("%s: got %v, want %q in:\n%s", args, err, want, out)
		}
	}
}

func TestWhoMayChangeTheNode(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can be other users")
	}
	s := clitest.NewShell(t, testnet.FreePort(t))
	const admins = 4242
	s.Serve(fmt.Sprint("--nid 127.0.8.1@tcp --admin-group ", admins))
	dir := filepath.Dir(s.Socket)
	program, err := os.ReadFile("/proc/self/exe")
	must(t, errors.Join(err, os.Chmod(dir, 0o755), os.WriteFile(dir+"/"+lnetctl.Name, program, 0o755)))
	const nobody = 65534
	many := make([]uint32, 100)
	for i := range many {
		many[i] = admins + uint32(i)
	}
	as := func(who syscall.Credential, line string) (string, error) {
		cmd := exec.Command(dir+"/"+lnetctl.Name, strings.Fields(line+" --socket "+s.Socket)...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &who}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	stranger := syscall.Credential{Uid: nobody, Gid: uint32(os.Getegid())} // the daemon's own group is not named
	for _, line := range []string{"export", "stats show", "fault drop show"} {
		if out, err := as(stranger, line); err != nil {
			t.Errorf("%s: %v, want any user to be able to read\n%s", line, err, out)
		}
	}
	for _, line := range []string{"set retry_count 1", "import", "ping 127.0.8.1@tcp", "discover 127.0.8.1@tcp", "stats reset", "fault drop add -s * -r 1", "net set --all --health 1", "lnet configure --all"} {
		if out, err := as(stranger, line); err == nil || !strings.Contains(out, "permission denied: only root") {
			t.Errorf("%s: %v, want permission denied\n%s", line, err, out)
		}
	}
	s.Shows("global show", "retry_count: 2")
	for _, member := range []syscall.Credential{{Uid: nobody, Gid: admins}, {Uid: nobody, Gid: nobody, Groups: many}} {
		if out, err := as(member, "set retry_count 1"); err != nil {
			t.Errorf("%+v: %v, want a member of the named group to be able to change the node\n%s", member, err, out)
		}
	}
	s.Shows("global show", "retry_count: 1")
}
