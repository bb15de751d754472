// Package host reads this machine's interfaces, and who else uses them for LNet.
package host

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// ErrMissing is wrapped by errors about an interface or address that may yet appear.
var ErrMissing = errors.New("no such interface")

// Address is one address of a network interface.
type Address struct {
	Interface string
	Prefix    netip.Prefix // the address itself, with its subnet's length
	Label     string       // of an IPv4 address: the interface's name, or one of its own such as eth0:1
	Up        bool
	loopback  bool
}

// Addresses lists the host's addresses that can be NIDs, IPv4 first within each interface.
func Addresses() ([]Address, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var all []Address
	labels := addressLabels()
	for _, ifc := range interfaces {
		addrs, err := ifc.Addrs()
		if err != nil {
			return nil, err
		}
		const working = net.FlagUp | net.FlagRunning
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil && (prefix.Addr().Is4() || !prefix.Addr().IsLinkLocalUnicast()) {
				all = append(all, Address{ifc.Name, prefix, labels[placed{ifc.Index, prefix.Addr()}], ifc.Flags&working == working, ifc.Flags&net.FlagLoopback != 0})
			}
		}
	}
	return all, nil
}

type placed struct {
	index int
	addr  netip.Addr
}

// addressLabels returns the names that IPv4 addresses have, which package net leaves out.
func addressLabels() map[placed]string {
	const indexAt = 4
	labels, header := map[placed]string{}, [unix.SizeofIfAddrmsg]byte{unix.AF_INET}
	entries, _ := ask(unix.NETLINK_ROUTE, unix.RTM_GETADDR, netlink.Dump, header[:]) // without them, only a label is not found
	for _, entry := range entries {
		byType := attributes(entry.Data[copy(header[:], entry.Data):])
		addr, _ := netip.AddrFromSlice(byType[unix.IFA_LOCAL])
		labels[placed{int(binary.NativeEndian.Uint32(header[indexAt:])), addr}] = unix.ByteSliceToString(byType[unix.IFA_LABEL])
	}
	return labels
}

// Has reports whether a is the given address. A loopback interface has its whole subnet.
func (a Address) Has(addr netip.Addr) bool {
	return a.Prefix.Addr() == addr || a.loopback && a.Prefix.Contains(addr)
}

// Find returns the address with the given interface name and IP address, either
// of which may be unset. With neither it takes the first interface that is up.
func Find(name string, addr netip.Addr) (Address, error) {
	all, err := Addresses()
	if err != nil {
		return Address{}, err
	}
	return Choose(all, name, addr)
}

// Choose is [Find] among the given addresses.
func Choose(all []Address, name string, addr netip.Addr) (Address, error) {
	var names []string
	for _, a := range all {
		if name != "" && a.Label == name {
			a.Interface = name
		}
		if (name == "" || a.Interface == name) && (a.Has(addr) || !addr.IsValid() && (name != "" || a.Up && !a.loopback)) {
			if addr.IsValid() {
				a.Prefix = netip.PrefixFrom(addr, a.Prefix.Bits())
			}
			return a, nil
		}
		names = append(names, a.Interface)
	}
	choices := strings.Join(slices.Compact(names), ", ")
	switch _, err := net.InterfaceByName(name); {
	case addr.IsValid():
		return Address{}, fmt.Errorf("%w: none has the address %v; use one that 'ip address' shows", ErrMissing, addr)
	case name == "":
		return Address{}, fmt.Errorf("%w: only loopback is up; bring one up, or name it, as in tcp(lo)", ErrMissing)
	case err == nil:
		return Address{}, fmt.Errorf("%w: %s has no IP address; give it one with 'ip address add', or use one of: %s", ErrMissing, name, choices)
	}
	return Address{}, fmt.Errorf("%w: %s; use one of: %s", ErrMissing, name, choices)
}

// SourceFor returns the address from which the kernel would reach to. Nothing is sent.
func SourceFor(to netip.Addr) (netip.Addr, error) {
	const discardPort = 9
	socket, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, discardPort)))
	if err != nil {
		return netip.Addr{}, fmt.Errorf("this host has no route to %v: see 'ip route get %[1]v'", to)
	}
	local, _ := socket.LocalAddr().(*net.UDPAddr)
	return local.AddrPort().Addr().Unmap(), socket.Close()
}

// IsDown reports whether an interface is known to have no link at this moment, which [Watch] tells only later.
func IsDown(name string) bool {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(socket) }() // nothing was written
	request, err := unix.NewIfreq(name)
	return err == nil && unix.IoctlIfreq(socket, unix.SIOCGIFFLAGS, request) == nil && request.Uint16()&unix.IFF_RUNNING == 0
}
