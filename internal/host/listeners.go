package host

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Listener is a TCP or RDMA port on which something listens.
type Listener struct {
	Addr   netip.AddrPort
	Module string // on RDMA, if it is the kernel's
	pid    uint32 // on RDMA
	inode  string // on TCP
}

// Owner names who listens. It is empty for a TCP socket of the kernel, or of a process that this one may not see.
func (l Listener) Owner() string {
	process := fmt.Sprint("/proc/", l.pid)
	switch {
	case l.Module != "":
		return "the kernel's " + l.Module
	case l.inode != "":
		descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
		i := slices.IndexFunc(descriptors, func(path string) bool {
			to, _ := os.Readlink(path)
			return to == "socket:["+l.inode+"]"
		})
		if i < 0 {
			return ""
		}
		process = filepath.Dir(filepath.Dir(descriptors[i]))
	}
	name, err := os.ReadFile(process + "/comm")
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%s (process %s)", strings.Join(strings.Fields(string(name)), " "), filepath.Base(process))
}

// TCPListeners lists those of this network namespace.
func TCPListeners() (listeners []Listener) {
	for _, s := range tcpSockets() {
		if s.state == stateListen {
			listeners = append(listeners, Listener{Addr: s.local, inode: s.inode})
		}
	}
	return listeners
}

const stateListen = "0A"

type tcpSocket struct {
	local, remote netip.AddrPort
	state, inode  string
}

func tcpSockets() (sockets []tcpSocket) {
	const inodeColumn = 9
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	for line := range strings.Lines(string(v4) + string(v6)) {
		if fields := strings.Fields(line); len(fields) > inodeColumn && parseEnd(fields[1]).IsValid() {
			sockets = append(sockets, tcpSocket{parseEnd(fields[1]), parseEnd(fields[2]), fields[3], fields[inodeColumn]})
		}
	}
	return sockets
}

func parseEnd(text string) netip.AddrPort {
	addrText, portText, _ := strings.Cut(text, ":")
	words, _ := hex.DecodeString(addrText)
	port, _ := strconv.ParseUint(portText, 16, 16)
	for w := words; len(w) >= 4; w = w[4:] {
		binary.NativeEndian.PutUint32(w, binary.BigEndian.Uint32(w))
	}
	addr, _ := netip.AddrFromSlice(words)
	return netip.AddrPortFrom(addr.Unmap(), uint16(port))
}

// The kernel's RDMA netlink interface.
const (
	nldevGet      = 5<<10 | 1
	nldevGetCMIDs = 5<<10 | 11

	attrDeviceIndex = 1
	attrState       = 27
	attrPID         = 28
	attrKernelName  = 29
	attrCMIDs       = 30
	attrSource      = 33

	cmStateListen = 8
)

// RDMAListeners lists those on IPv4 addresses. The kernel's resource tracker needs no privilege.
func RDMAListeners() (listeners []Listener) {
	devices, _ := ask(unix.NETLINK_RDMA, nldevGet, netlink.Dump, nil)
	for _, device := range devices {
		filter, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: attrDeviceIndex, Data: attributes(device.Data)[attrDeviceIndex]}})
		replies, _ := ask(unix.NETLINK_RDMA, nldevGetCMIDs, netlink.Dump, filter)
		for _, reply := range replies {
			entries, _ := netlink.UnmarshalAttributes(attributes(reply.Data)[attrCMIDs])
			for _, entry := range entries {
				id := attributes(entry.Data)
				source := id[attrSource]
				if len(source) < 8 || binary.NativeEndian.Uint16(source) != unix.AF_INET || !slices.Equal(id[attrState], []byte{cmStateListen}) {
					continue
				}
				l := Listener{Addr: netip.AddrPortFrom(netip.AddrFrom4([4]byte(source[4:])), binary.BigEndian.Uint16(source[2:])), Module: unix.ByteSliceToString(id[attrKernelName])}
				if pid := id[attrPID]; len(pid) == 4 {
					l.pid = binary.NativeEndian.Uint32(pid)
				}
				listeners = append(listeners, l)
			}
		}
	}
	return listeners
}

// FreePort returns a TCP port of addr on which nothing listens now.
func FreePort(addr netip.Addr) (uint16, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	if err != nil {
		return 0, err
	}
	bound, _ := listener.Addr().(*net.TCPAddr)
	return bound.AddrPort().Port(), listener.Close()
}
