package control

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const maxSocketPath = 107

// DefaultSocket returns where this user's daemon listens.
func DefaultSocket() string {
	switch runtimeDir := os.Getenv("XDG_RUNTIME_DIR"); {
	case os.Getenv("LNETD_SOCKET") != "":
		return os.Getenv("LNETD_SOCKET")
	case os.Geteuid() == 0:
		return "/run/lnetd/lnetd.sock"
	case runtimeDir != "":
		return filepath.Join(runtimeDir, "lnetd", "lnetd.sock")
	}
	return filepath.Join(os.TempDir(), fmt.Sprintf("lnetd-%d", os.Geteuid()), "lnetd.sock")
}

// Listen opens the control socket. It replaces one that a killed daemon left, and nothing else.
func Listen(path string) (net.Listener, error) {
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("the socket path %s is longer than %d bytes: choose another with --socket", path, maxSocketPath)
	}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%s exists and is not a socket: choose another path with --socket", path)
		}
		other, err := net.Dial("unix", path)
		if !errors.Is(err, syscall.ECONNREFUSED) {
			if err == nil {
				_ = other.Close()
			}
			return nil, fmt.Errorf("another daemon uses the control socket %s: stop it, or choose another path with --socket", path)
		}
		_ = os.Remove(path) // if it stays, listening says so
	}
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	var listener net.Listener
	if err == nil {
		listener, err = net.Listen("unix", path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the control socket: %w; choose another path with --socket", err)
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return trustedListener{listener}, nil
}

// trustedListener admits only root and the daemon's own user, whatever the socket's mode.
type trustedListener struct{ net.Listener }

func (l trustedListener) Accept() (net.Conn, error) {
	for {
		c, err := l.Listener.Accept()
		if err != nil || isTrusted(c) {
			return c, err
		}
		_ = c.Close()
	}
}

func isTrusted(c net.Conn) (trusted bool) {
	socket, ok := c.(*net.UnixConn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		trusted = err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
	}) == nil && trusted
}
