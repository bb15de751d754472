package control

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// What a caller who may only read can take from the daemon.
const (
	maxReaders  = 16
	maxReadTime = 30 * time.Second
)

var errDenied = errors.New("permission denied: only root and the daemon's own user or group may change the node or start traffic; run this with sudo")

// credentials are those of the process at the other end of a socket.
type credentials struct {
	user   uint32
	groups []uint32
}

func peerOf(c net.Conn) (peer credentials, err error) {
	socket, ok := c.(*net.UnixConn)
	if !ok {
		return peer, errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return peer, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var cred *unix.Ucred
		if cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			peer = credentials{cred.Uid, append(peerGroups(fd), cred.Gid)}
		}
	})
	return peer, errors.Join(err, controlErr)
}

// peerGroups returns the supplementary groups, for which x/sys has no call.
func peerGroups(fd uintptr) []uint32 {
	const gidSize = 4
	for size := uint32(64 * gidSize); ; { // the kernel says how much it needs
		groups := make([]uint32, size/gidSize)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS, uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno == 0 {
			return groups[:size/gidSize]
		}
		if errno != unix.ERANGE {
			return nil
		}
	}
}

func (c credentials) isRootOrSelf() bool { return c.user == 0 || int(c.user) == os.Geteuid() }

type trustKey struct{}

func isTrusted(ctx context.Context) bool { return ctx.Value(trustKey{}) == true }

// NewServer returns a server for the control socket, which knows who calls. Its requests end with ctx.
func NewServer(ctx context.Context, routes *http.ServeMux, timeout time.Duration) *http.Server {
	readers := make(chan struct{}, maxReaders)
	return &http.Server{
		ReadHeaderTimeout: timeout, IdleTimeout: timeout,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			peer, err := peerOf(c)
			return context.WithValue(ctx, trustKey{}, err == nil && (peer.isRootOrSelf() || slices.Contains(peer.groups, uint32(os.Getegid()))))
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if !isTrusted(request.Context()) {
				limit, deadline := http.NewResponseController(w), time.Now().Add(maxReadTime)
				if errors.Join(limit.SetReadDeadline(deadline), limit.SetWriteDeadline(deadline)) != nil {
					return
				}
				select {
				case readers <- struct{}{}:
					defer func() { <-readers }()
				case <-request.Context().Done():
					return
				}
			}
			routes.ServeHTTP(w, request)
		}),
	}
}
