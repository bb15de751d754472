package host

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// The places in struct ndmsg.
const neighbourStateAt, neighbourFlagsAt = 8, 10

// Neighbour is what ARP, or IPv6's neighbour discovery, says of an address. The zero value is one that the kernel has no entry for.
type Neighbour struct {
	addr      netip.Addr
	header    [unix.SizeofNdMsg]byte
	confirmed time.Duration // how long ago the host last answered
}

// Neighbours reads the kernel's table. It is empty if that cannot be read.
func Neighbours() map[netip.Addr]Neighbour {
	const tick = 10 * time.Millisecond // USER_HZ
	table := map[netip.Addr]Neighbour{}
	entries, _ := ask(unix.NETLINK_ROUTE, unix.RTM_GETNEIGH, netlink.Dump, make([]byte, unix.SizeofNdMsg))
	for _, entry := range entries {
		var n Neighbour
		byType := attributes(entry.Data[copy(n.header[:], entry.Data):])
		times := byType[unix.NDA_CACHEINFO]
		if len(times) < 4 {
			continue
		}
		n.addr, _ = netip.AddrFromSlice(byType[unix.NDA_DST])
		n.confirmed = time.Duration(binary.NativeEndian.Uint32(times)) * tick
		if other, known := table[n.addr]; !known || n.confirmed < other.confirmed { // each interface has its own entry
			table[n.addr] = n
		}
	}
	return table
}

func (n Neighbour) is(states uint16) bool {
	return binary.NativeEndian.Uint16(n.header[neighbourStateAt:])&states != 0
}

// AnsweredWithin reports whether the host has answered that lately. The entry of one that is switched off stays reachable for half a minute.
func (n Neighbour) AnsweredWithin(limit time.Duration) bool {
	return n.is(unix.NUD_REACHABLE) && n.confirmed <= limit
}

// IsResolved reports whether the kernel has a hardware address for the host, and has not begun to doubt it.
func (n Neighbour) IsResolved() bool {
	return n.is(unix.NUD_REACHABLE | unix.NUD_STALE | unix.NUD_DELAY | unix.NUD_PERMANENT)
}

// IsUnanswered reports whether the kernel has asked for the address, and no host has answered.
func (n Neighbour) IsUnanswered() bool {
	return n.is(unix.NUD_INCOMPLETE | unix.NUD_PROBE | unix.NUD_FAILED)
}

// Confirm has the kernel ask a known host now, as it would by itself within a minute. The entry stays
// in use meanwhile. It leaves alone what ARP does not manage, and does nothing without CAP_NET_ADMIN.
func (n Neighbour) Confirm() {
	hasOwnFlags := n.header[neighbourFlagsAt]&^unix.NTF_ROUTER != 0
	if hasOwnFlags || !n.is(unix.NUD_REACHABLE|unix.NUD_STALE|unix.NUD_DELAY) {
		return
	}
	binary.NativeEndian.PutUint16(n.header[neighbourStateAt:], unix.NUD_PROBE)
	address, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.NDA_DST, Data: n.addr.AsSlice()}})
	_, _ = ask(unix.NETLINK_ROUTE, unix.RTM_NEWNEIGH, netlink.Replace|netlink.Acknowledge, append(n.header[:], address...))
}
