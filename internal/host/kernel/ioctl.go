package kernel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// The requests, which all releases take from a process with CAP_SYS_ADMIN. None can name an IPv6 NID.
const (
	readWrite = 3<<30 | 'e'<<8

	askNID         = readWrite | 8<<16 | 50
	askRoute       = readWrite | 184<<16 | 83
	askCounters    = readWrite | 184<<16 | 91
	askPing        = readWrite | 8<<16 | 62
	askPeer        = readWrite | 184<<16 | 94
	askLocalCounts = readWrite | 184<<16 | 101
	askLocalHealth = readWrite | 184<<16 | 103

	argumentVersion, oldArgumentVersion = 0x1000b, 0x1000a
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
	nid uint64
	_   [6]uint32
	// Lustre 2.15 has put another field in the place that the health had before.
	oldHealth, health int32
	_                 [2]uint64
}

type localCountsArgument struct {
	header
	place                   uint32
	sent, received, dropped [5]uint32 // by the type of message
}

type nidArgument struct {
	header
	nid, _   uint64
	_, place uint32
	_        [96]byte
}

type routeArgument struct {
	header
	net, place        uint32
	gateway           uint64
	_, hops, _, flags uint32
	_                 [144]byte
}

type countersArgument struct {
	header
	active, _, errors, sent, received, routed, dropped uint32
	bytes                                              [4][8]byte // sent, received, routed and dropped, which are not aligned
	_                                                  [256]byte
}

type peerArgument struct {
	header
	nid, _                uint64
	count, _, _, roomSize uint32
	room                  *byte
}

// A peer's answer has a record for each of its NIDs, which begins with that NID. Records had 272 bytes before Lustre 2.15.
const peerRecordSize, peerMessagesAt, peerFailuresAt, peerHealthAt = 284, 168, 252, 268

// maxNIDs is the default of lnet_interfaces_max.
const maxNIDs = 200

var errLarge = errors.New("the kernel cannot be asked about an IPv6 NID")

// ioctls is the real [Device].
type ioctls struct{}

// ask makes a request. The header is the first field of an argument of the given size.
func ask(request uintptr, argument *header, size uintptr) error {
	return withDevice(func(fd int) error { return askOn(fd, request, argument, size) })
}

// withDevice opens /dev/lnet only for the moment, since the module cannot be unloaded while it is open.
func withDevice(use func(fd int) error) error {
	fd, err := unix.Open("/dev/lnet", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("/dev/lnet cannot be opened: %v", err) //nolint:errorlint // a missing device is not an unknown NID
	}
	defer func() { _ = unix.Close(fd) }() // it holds no data
	return use(fd)
}

func askOn(fd int, request uintptr, argument *header, size uintptr) error {
	*argument = header{uint32(size), argumentVersion}
	if request == askNID || request == askConsole {
		argument.version = oldArgumentVersion
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}

// Ping leaves a thread in the kernel if ctx ends first, and the process cannot exit before that returns: see [Helper].
func (ioctls) Ping(ctx context.Context, from, to nid.NID) (Reply, error) {
	return await(ctx, new(overdue), "ping", func() (Reply, error) { return ping(from, to, timeLeft(ctx)) })
}

// timeLeft is at least a millisecond, since the kernel takes 0 for three minutes.
func timeLeft(ctx context.Context) time.Duration {
	deadline, isSet := ctx.Deadline()
	if !isSet {
		return time.Minute
	}
	return max(time.Until(deadline), time.Millisecond)
}

func ping(from, to nid.NID, timeout time.Duration) (reply Reply, err error) {
	if from.IsLarge() || to.IsLarge() {
		return reply, errLarge
	}
	room := make([]process, 2*maxNIDs) // 2.17 returns all that fit the room of that many large NIDs
	a := pingArgument{
		milliseconds: uint32(min(timeout, 3*time.Minute).Milliseconds()), count: maxNIDs,
		to: process{to.Short(), wire.DefaultPID}, reply: &room[0], from: from.Short(),
	}
	if err := ask(askPing, &a.header, unsafe.Sizeof(a)); err != nil {
		return reply, fmt.Errorf("the kernel's ping failed: %w", err)
	}
	reply.MultiRail = a.multiRail != 0
	for _, p := range room[:min(int(a.count), len(room))] {
		if id := nid.FromShort(p.nid); id.IsValid() && id != nid.Loopback() {
			reply.NIDs = append(reply.NIDs, id)
		}
	}
	return reply, nil
}

func (ioctls) LocalHealth(id nid.NID) (int, error) {
	if id.IsLarge() {
		return 0, errLarge
	}
	a := localHealthArgument{nid: id.Short(), health: unwritten}
	err := ask(askLocalHealth, &a.header, unsafe.Sizeof(a))
	return a.value(), err
}

// unwritten stays in a field that the kernel does not know.
const unwritten = -1

func (a *localHealthArgument) value() int {
	if a.health == unwritten {
		return int(a.oldHealth)
	}
	return int(a.health)
}

func (ioctls) Node() (n localnode.Node, err error) {
	for place := uint32(0); err == nil; place++ {
		a := nidArgument{place: place}
		if err = ask(askNID, &a.header, unsafe.Sizeof(a)); err == nil && nid.FromShort(a.nid) != nid.Loopback() {
			n.NIs = append(n.NIs, localnode.NI{NID: nid.FromShort(a.nid)})
		}
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return n, err
	}
	for place := uint32(0); ; place++ {
		const isAlive = 1
		a := routeArgument{place: place}
		if err = ask(askRoute, &a.header, unsafe.Sizeof(a)); errors.Is(err, fs.ErrNotExist) {
			return n, nil
		} else if err != nil {
			return n, err
		}
		n.Routes = append(n.Routes, newRoute(nid.FromShort(uint64(a.net)<<32).Net(), nid.FromShort(a.gateway), int(int32(a.hops)), a.flags&isAlive != 0))
	}
}

func (ioctls) Counters() (Counters, error) {
	var a countersArgument
	err := ask(askCounters, &a.header, unsafe.Sizeof(a))
	bytes := func(i int) uint64 { return binary.NativeEndian.Uint64(a.bytes[i][:]) }
	return Counters{uint64(a.active), uint64(a.errors), uint64(a.sent), uint64(a.received), uint64(a.routed), uint64(a.dropped), bytes(0), bytes(1), bytes(2), bytes(3)}, err
}

func (ioctls) LocalMessages(place int) (m Messages, err error) {
	a := localCountsArgument{place: uint32(place)}
	err = ask(askLocalCounts, &a.header, unsafe.Sizeof(a))
	for i := range a.sent {
		m = Messages{m.Sent + uint64(a.sent[i]), m.Received + uint64(a.received[i]), m.Dropped + uint64(a.dropped[i])}
	}
	return m, err
}

func (ioctls) Peer(ids ...nid.NID) (all []PeerNI, err error) {
	room, isListed := make([]byte, maxNIDs*peerRecordSize), make(map[nid.NID]bool, len(ids))
	err = withDevice(func(fd int) (err error) {
		for _, id := range ids {
			if isListed[id] { // one request answers for all NIDs of a node
				continue
			}
			var nis []PeerNI
			nis, err = askForPeer(fd, id, room)
			for _, ni := range nis {
				isListed[ni.NID] = true
			}
			all = append(all, nis...)
		}
		return err
	})
	if len(all) > 0 {
		return all, nil
	}
	return nil, err
}

func askForPeer(fd int, id nid.NID, room []byte) ([]PeerNI, error) {
	if id.IsLarge() {
		return nil, errLarge
	}
	a := peerArgument{nid: id.Short(), roomSize: uint32(len(room)), room: &room[0]}
	if err := askOn(fd, askPeer, &a.header, unsafe.Sizeof(a)); err != nil {
		return nil, err
	}
	return parsePeer(room[:min(int(a.roomSize), len(room))], int(a.count))
}

func parsePeer(records []byte, count int) (nis []PeerNI, err error) {
	size := len(records) / max(count, 1)
	if size != peerRecordSize && size != peerHealthAt+4 {
		return nil, errors.New("this release of Lustre describes its peers in another form")
	}
	for record := range slices.Chunk(records[:size*count], size) {
		word := func(at, i int) uint64 { return uint64(binary.NativeEndian.Uint32(record[at+4*i:])) }
		ni := PeerNI{
			NID: nid.FromShort(binary.NativeEndian.Uint64(record)), Health: int(int32(word(peerHealthAt, 0))),
			Messages: Messages{word(peerMessagesAt, 0), word(peerMessagesAt, 1), word(peerMessagesAt, 2)},
			Failures: word(peerFailuresAt, 0) + word(peerFailuresAt, 1) + word(peerFailuresAt, 2) + word(peerFailuresAt, 3),
		}
		if ni.NID.IsValid() { // an IPv6 NID's record stays empty
			nis = append(nis, ni)
		}
	}
	return nis, nil
}
