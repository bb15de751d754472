package rdma

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// The kernel's user CM interface. A test compares it with the installed headers.

type command uint32

const (
	cmdCreateID command = iota
	cmdDestroyID
	cmdBind
	cmdResolveAddr
	cmdResolveRoute
	cmdQueryRoute
	cmdConnect
	cmdListen
	cmdAccept
	cmdReject
	cmdDisconnect
	cmdInitQPAttr
	cmdGetEvent
	_
	cmdSetOption
	cmdNotify
)

const (
	portSpaceTCP    = 0x0106
	qpTypeRC        = 2
	optionLevelID   = 0
	optionTOS       = 0
	optionReuseAddr = 1
	eventCommEst    = 4
	noDeviceIndex   = 0xFFFFFFFF
	maxPrivateData  = 255
)

type qpState uint32

const (
	qpInit qpState = iota + 1
	qpReadyToReceive
	qpReadyToSend
)

// qpAttributes is the kernel's answer to cmdInitQPAttr. Only libibverbs looks inside.
type qpAttributes [18]uint64

type commandHeader struct {
	cmd     command
	in, out uint16
}

type createIDCommand struct {
	uid, response uint64
	portSpace     uint16
	qpType        uint8
	_             [5]byte
}

// queryCommand serves all commands that take an id and one number, and answer.
type queryCommand struct {
	response  uint64
	id, value uint32
}

// valueCommand serves all commands that take an id and one number.
type valueCommand struct{ id, value uint32 }

type bindCommand struct {
	_    uint64
	addr sockaddr
	id   uint32
}

type resolveAddrCommand struct {
	src, dst      sockaddr
	id, timeoutMS uint32
}

type routeResponse struct {
	guid        uint64
	_           [128]byte
	src, dst    sockaddr
	_           uint32
	port        uint8
	_           [3]byte
	deviceIndex uint32
	_           uint32
}

type connParam struct {
	qpNumber       uint32
	_              uint32
	privateData    [maxPrivateData + 1]byte
	privateDataLen uint8
	shared         uint8
	_              [2]uint8 // RDMA READ resources: none
	flowControl    uint8
	retries        uint8
	rnrRetries     uint8
	valid          uint8
}

type connectCommand struct {
	param connParam
	id    uint32
	_     uint32
}

type acceptCommand struct {
	uid uint64
	connectCommand
}

type rejectCommand struct {
	id             uint32
	privateDataLen uint8
	_              [3]byte
	privateData    [maxPrivateData + 1]byte
}

type optionCommand struct {
	value                   uint64
	id, level, name, length uint32
}

type eventResponse struct {
	uid       uint64
	id, event uint32
	status    int32
	param     connParam
	_         [44]byte
}

// sockaddr is a sockaddr_in or a sockaddr_in6.
type sockaddr [28]byte

func newSockaddr(a netip.AddrPort) (s sockaddr) {
	binary.BigEndian.PutUint16(s[2:], a.Port())
	switch {
	case a.Addr().Is4():
		binary.NativeEndian.PutUint16(s[:], unix.AF_INET)
		copy(s[4:], a.Addr().AsSlice())
	case a.Addr().Is6():
		binary.NativeEndian.PutUint16(s[:], unix.AF_INET6)
		copy(s[8:], a.Addr().AsSlice())
	}
	return s
}

// ParseSockaddr reads an address as the kernel's CM holds it. It returns the zero value for one that is short, or neither IPv4 nor IPv6.
func ParseSockaddr(s []byte) netip.AddrPort {
	if len(s) < len(sockaddr{}) {
		return netip.AddrPort{}
	}
	port := binary.BigEndian.Uint16(s[2:])
	switch binary.NativeEndian.Uint16(s) {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(s[4:])), port)
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(s[8:])).Unmap(), port)
	}
	return netip.AddrPort{}
}
