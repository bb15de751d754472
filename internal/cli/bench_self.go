package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

const selfClient, selfServer = "127.0.0.1@tcp", "127.0.0.2@tcp"

// benchSelf measures against a second process of this program.
func (a *app) benchSelf(ctx context.Context, f *benchFlags, observer bench.Observer) (err error) {
	if f.AcceptPort, err = host.FreePort(nid.MustParse(selfServer).Addr()); err != nil {
		return fmt.Errorf("loopback is not usable: %w; bring it up with 'ip link set lo up'", err)
	}
	dir, err := os.MkdirTemp("", "lnetd")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	// The server gets its death signal when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stop, err := a.startServer(ctx, f, filepath.Join(dir, "s"))
	if err != nil {
		return err
	}
	defer stop()
	client := f.TransientConfig(nid.MustParse(selfClient))
	client.Accept = tcp.AcceptNone
	node, err := lnet.New(client, f.nodeOptions()...)
	if err != nil {
		return err
	}
	return errors.Join(bench.Run(ctx, node, f.plan, observer), node.Close(context.WithoutCancel(ctx)))
}

// serverArgs gives the server the settings of the client.
func (f *benchFlags) serverArgs(socket string) []string {
	return []string{
		"serve", "--selftest", "--nid", selfServer, "--allow", selfClient, "--accept", "all",
		"--accept-port", strconv.Itoa(int(f.AcceptPort)), "--socket", socket, "--log-level", "warn",
		"--credits", strconv.Itoa(f.Template.Credits), "--peer-credits", strconv.Itoa(f.Template.PeerCredits),
		"--conns-per-peer", strconv.Itoa(min(f.Template.ConnsPerPeer, config.MaxConnsPerPeer)), "--partitions", f.partitions.String(),
		"--busy-poll=" + strconv.FormatBool(f.busyPoll),
	}
}

func (a *app) startServer(ctx context.Context, f *benchFlags, socket string) (stop func(), err error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var log bytes.Buffer
	server := exec.Command(program, f.serverArgs(socket)...)
	server.Stderr = &log
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM} // Ctrl-C reaches only us
	if err := server.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the server: %w", err)
	}
	ended := make(chan struct{})
	go func() {
		_ = server.Wait() // the server's log says more than its exit status
		close(ended)
	}()
	stop = func() {
		_ = server.Process.Signal(syscall.SIGTERM) // the server may have ended
		kill := time.AfterFunc(daemon.StopTimeout, func() { _ = server.Process.Kill() })
		defer kill.Stop()
		<-ended
	}
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	for {
		if _, err := control.Dial(ctx, socket); err == nil {
			return stop, nil
		}
		select {
		case <-time.After(5 * time.Millisecond):
			continue
		case <-ended:
		case <-ctx.Done():
		}
		stop()
		return nil, fmt.Errorf("the server did not start: %s", bytes.TrimSpace(log.Bytes()))
	}
}
