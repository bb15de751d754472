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

// What the callers who may only read can take from the daemon, together.
const (
	// maxReaders and maxListers bound their requests in progress. Those that list all peers or
	// all connections count apart, since they cost more, and must not hold up the others.
	maxReaders = 16
	maxListers = 8
	// maxReadTime bounds a request, with the wait for its turn.
	maxReadTime = 30 * time.Second
	// maxWriteStall is how long an answer waits for a caller that does not read it.
	maxWriteStall = 5 * time.Second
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

func (c credentials) mayAdminister() bool {
	return c.isRootOrSelf() || slices.Contains(c.groups, uint32(os.Getegid()))
}

type trustKey struct{}

func isTrusted(ctx context.Context) bool { return ctx.Value(trustKey{}) == true }

// NewServer returns a server for the control socket, which knows who calls. Its requests end with ctx.
func NewServer(ctx context.Context, routes *http.ServeMux, timeout time.Duration) *http.Server {
	return &http.Server{
		ReadHeaderTimeout: timeout, IdleTimeout: timeout,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			peer, err := peerOf(c)
			return context.WithValue(ctx, trustKey{}, err == nil && peer.mayAdminister())
		},
		Handler: &limiter{routes, make(chan struct{}, maxReaders), make(chan struct{}, maxListers)},
	}
}

// limiter holds the callers who may only read to their limits.
type limiter struct {
	routes           http.Handler
	readers, listers chan struct{} // semaphores
}

func (l *limiter) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if isTrusted(request.Context()) {
		l.routes.ServeHTTP(w, request)
		return
	}
	slots := l.readers
	if slices.Contains([]string{string(Peers), string(Primaries), string(Connections)}, request.URL.Path) {
		slots = l.listers
	}
	socket, deadline := http.NewResponseController(w), time.Now().Add(maxReadTime)
	if errors.Join(socket.SetReadDeadline(deadline), socket.SetWriteDeadline(deadline)) != nil {
		return
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
		l.routes.ServeHTTP(&deadlineWriter{w, socket, deadline}, request)
	case <-time.After(maxReadTime):
		panic(http.ErrAbortHandler) // closes the connection: an empty answer would pass for an empty list
	case <-request.Context().Done():
		panic(http.ErrAbortHandler)
	}
}

// deadlineWriter gives each write [maxWriteStall], within the request's own deadline.
type deadlineWriter struct {
	http.ResponseWriter
	socket   *http.ResponseController
	deadline time.Time
}

func (w *deadlineWriter) Write(data []byte) (int, error) {
	left := min(time.Until(w.deadline), maxWriteStall)
	if err := w.socket.SetWriteDeadline(time.Now().Add(left)); err != nil {
		return 0, err
	}
	return w.ResponseWriter.Write(data)
}
