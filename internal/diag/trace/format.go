package trace

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/rdma"
)

// commonSize is the part at the start of each record that a program cannot read.
const commonSize = 8

type field struct{ offset, size int }

// format is the layout of a tracepoint's records, which changes between kernels.
type format struct {
	fields map[string]field
	size   int
}

var fieldLine = regexp.MustCompile(`field:[^;]*?(\w+)(?:\[[^;]*\])?;\s*offset:(\d{1,4});\s*size:(\d{1,4});`)

func parseFormat(text string, required []string) (format, error) {
	f := format{fields: map[string]field{}, size: commonSize}
	for _, match := range fieldLine.FindAllStringSubmatch(text, -1) {
		offset, _ := strconv.Atoi(match[2]) // the pattern admits only numbers
		size, _ := strconv.Atoi(match[3])
		if offset >= commonSize {
			f.fields[match[1]], f.size = field{offset, size}, max(f.size, offset+size)
		}
	}
	for _, name := range required {
		if f.fields[name].size == 0 {
			return f, fmt.Errorf("it has no field %s in this kernel", name)
		}
	}
	return f, nil
}

// sockaddrs names the fields that hold a sockaddr, if the format has those and not bare ports and addresses.
func (f format) sockaddrs() (src, dst string, ok bool) {
	if _, ok := f.fields["srcaddr"]; ok {
		return "srcaddr", "dstaddr", true
	}
	return "saddr", "daddr", f.fields["saddr"].size >= unix.SizeofSockaddrInet6
}

// record is one firing of a tracepoint. A field that it lacks reads as zero.
type record struct {
	format
	data []byte
}

func (r record) bytes(name string) []byte {
	if f := r.fields[name]; f.offset+f.size <= len(r.data) {
		return r.data[f.offset : f.offset+f.size]
	}
	return nil
}

func (r record) number(name string) uint64 {
	switch b := r.bytes(name); len(b) {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.NativeEndian.Uint16(b))
	case 4:
		return uint64(binary.NativeEndian.Uint32(b))
	case 8:
		return binary.NativeEndian.Uint64(b)
	}
	return 0
}

func (r record) addresses() (src, dst netip.AddrPort) {
	if src, dst, ok := r.sockaddrs(); ok {
		return rdma.ParseSockaddr(r.bytes(src)), rdma.ParseSockaddr(r.bytes(dst))
	}
	bare := func(addrField, portField string) netip.AddrPort {
		addr, _ := netip.AddrFromSlice(r.bytes(addrField)) // IPv4 is there too, mapped
		return netip.AddrPortFrom(addr.Unmap(), uint16(r.number(portField)))
	}
	return bare("saddr_v6", "sport"), bare("daddr_v6", "dport")
}
