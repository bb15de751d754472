package control

import (
	"context"
	"errors"
	"math"
	"net"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

var errDenied = errors.New("permission denied: only root, the daemon's own user and its --admin-group may change the node or start traffic; run this with sudo")

// credentials are those of the process at the other end of a socket.
type credentials struct {
	user   uint32
	groups []uint32
	pid    int32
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
			peer = credentials{cred.Uid, append(peerGroups(fd), cred.Gid), cred.Pid}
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

// mayAdminister trusts no group that was not named: on many clusters all users have one primary group.
func (c credentials) mayAdminister(groups []uint32) bool {
	return c.isRootOrSelf() || slices.ContainsFunc(c.groups, func(group uint32) bool { return slices.Contains(groups, group) })
}

// unknownUser stands for a caller without credentials. It is also the login user of a process that has none.
const unknownUser = math.MaxUint32

// caller is who makes the requests of a connection.
type caller struct {
	credentials
	trusted bool // may change the node
	class   *class
	server  *server
}

type callerKey struct{}

func callerOf(ctx context.Context) *caller { return ctx.Value(callerKey{}).(*caller) }

func (s *server) newCaller(peer credentials, err error) *caller {
	switch {
	case err != nil:
		return &caller{credentials{user: unknownUser}, false, s.readers, s}
	case peer.user == 0:
		return &caller{peer, true, s.root, s}
	case peer.mayAdminister(s.AdminGroups):
		return &caller{peer, true, s.admins, s}
	}
	return &caller{peer, false, s.readers, s}
}
