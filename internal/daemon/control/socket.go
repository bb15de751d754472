package control

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

const (
	maxSocketPath = 107
	// SystemSocket is where the host's daemon listens.
	SystemSocket = "/run/lnetd/lnetd.sock"
)

// DefaultSocket returns where this user's daemon listens.
func DefaultSocket() string {
	switch runtimeDir := os.Getenv("XDG_RUNTIME_DIR"); {
	case os.Getenv("LNETD_SOCKET") != "":
		return os.Getenv("LNETD_SOCKET")
	case os.Geteuid() == 0:
		return SystemSocket
	case runtimeDir != "":
		return filepath.Join(runtimeDir, "lnetd", "lnetd.sock")
	}
	return temporarySocket()
}

func temporarySocket() string {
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
	// Anyone may connect: each route asks who it is.
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
