package kernel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// The requests, which both releases take from a process with CAP_SYS_ADMIN. None can name an IPv6 NID.
const (
	readWrite = 3<<30 | 'e'<<8

	askPing        = readWrite | 8<<16 | 62
	askPeer        = readWrite | 184<<16 | 94
	askLocalCounts = readWrite | 184<<16 | 101
	askLocalHealth = readWrite | 184<<16 | 103

	argumentVersion = 0x1000b
)

// header begins every argument.
type header struct{ size, version uint32 }

type process struct {
	nid uint64
	pid uint32
}

type pingArgument struct {
	header
	milliseconds, count, _, multiRail uint32
	to                                process
	reply                             *process
	from                              uint64
}

type localHealthArgument struct {
	header
	nid    uint64
	_      [7]uint32
	health int32
	_      [2]uint64
}

type localCountsArgument struct {
	header
	place                   uint32
	sent, received, dropped [5]uint32 // by the type of message
}

type peerArgument struct {
	header
	nid, _                uint64
	count, _, _, roomSize uint32
	room                  *byte
}

// A peer's answer has a record for each of its NIDs, which begins with that NID.
const peerRecordSize, peerHealthAt = 284, 268

// maxNIDs is the default of lnet_interfaces_max.
const maxNIDs = 200

var errLarge = errors.New("the kernel cannot be asked about an IPv6 NID")

// ioctls is the real [Device].
type ioctls struct{}

// ask makes a request. The header is the first field of an argument of the given size.
func ask(request uintptr, argument *header, size uintptr) error {
	fd, err := unix.Open("/dev/lnet", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("/dev/lnet cannot be opened: %v", err) //nolint:errorlint // a missing device is not an unknown NID
	}
	defer func() { _ = unix.Close(fd) }() // it holds no data
	*argument = header{uint32(size), argumentVersion}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}

// Ping leaves a thread in the kernel if ctx ends first, and the process cannot exit before that returns: see [Helper].
func (ioctls) Ping(ctx context.Context, from, to nid.NID) (Reply, error) {
	var reply Reply
	done := make(chan error, 1)
	go func() { done <- ping(PingRequest{from, to, timeLeft(ctx)}, &reply) }()
	select {
	case err := <-done:
		return reply, err
	case <-ctx.Done():
		return Reply{}, context.Cause(ctx)
	}
}

// timeLeft is at least a millisecond, since the kernel takes 0 for three minutes.
func timeLeft(ctx context.Context) time.Duration {
	deadline, isSet := ctx.Deadline()
	if !isSet {
		return time.Minute
	}
	return max(time.Until(deadline), time.Millisecond)
}

func ping(r PingRequest, reply *Reply) error {
	if r.From.IsLarge() || r.To.IsLarge() {
		return errLarge
	}
	room := make([]process, 2*maxNIDs) // 2.17 returns all that fit the room of that many large NIDs
	a := pingArgument{
		milliseconds: uint32(min(r.Timeout, 3*time.Minute).Milliseconds()), count: maxNIDs,
		to: process{r.To.Short(), lnd.DefaultPID}, reply: &room[0], from: r.From.Short(),
	}
	if err := ask(askPing, &a.header, unsafe.Sizeof(a)); err != nil {
		return fmt.Errorf("the kernel's ping failed: %w", err)
	}
	reply.MultiRail = a.multiRail != 0
	for _, p := range room[:min(int(a.count), len(room))] {
		if id := nid.FromShort(p.nid); id.IsValid() && id != nid.Loopback() {
			reply.NIDs = append(reply.NIDs, id)
		}
	}
	return nil
}

func (ioctls) LocalHealth(id nid.NID) (int, error) {
	if id.IsLarge() {
		return 0, errLarge
	}
	a := localHealthArgument{nid: id.Short()}
	err := ask(askLocalHealth, &a.header, unsafe.Sizeof(a))
	return int(a.health), err
}

func (ioctls) LocalMessages(place int) (m Messages, err error) {
	a := localCountsArgument{place: uint32(place)}
	err = ask(askLocalCounts, &a.header, unsafe.Sizeof(a))
	for i := range a.sent {
		m = Messages{m.Sent + uint64(a.sent[i]), m.Received + uint64(a.received[i]), m.Dropped + uint64(a.dropped[i])}
	}
	return m, err
}

func (ioctls) PeerHealth(id nid.NID) (int, error) {
	if id.IsLarge() {
		return 0, errLarge
	}
	room := make([]byte, maxNIDs*peerRecordSize)
	a := peerArgument{nid: id.Short(), roomSize: uint32(len(room)), room: &room[0]}
	if err := ask(askPeer, &a.header, unsafe.Sizeof(a)); err != nil {
		return 0, err
	}
	if a.roomSize != a.count*peerRecordSize {
		return 0, errors.New("this release of Lustre describes its peers in another form")
	}
	for record := room[:a.roomSize]; len(record) > 0; record = record[peerRecordSize:] {
		if binary.NativeEndian.Uint64(record) == id.Short() {
			return int(int32(binary.NativeEndian.Uint32(record[peerHealthAt:]))), nil
		}
	}
	return 0, fs.ErrNotExist
}
