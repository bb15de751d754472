package host

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// TOS returns the traffic class with which to test a kind of net: the given one, or else that of the kernel's LNet driver.
// origin says which in words, and is empty if there is none.
func TOS(given lnd.Setting, kind nid.Type) (tos lnd.Setting, origin string) {
	return tosIn(os.DirFS("/sys/module"), given, kind)
}

func tosIn(modules fs.FS, given lnd.Setting, kind nid.Type) (tos lnd.Setting, origin string) {
	if given.IsSet {
		return given, "as asked"
	}
	module := map[nid.Type]string{nid.TCP: "ksocklnd", nid.O2IB: "ko2iblnd"}[kind]
	value, err := strconv.ParseUint(ReadText(modules, module+"/parameters/tos"), 10, 8)
	if err != nil { // -1 is the option's default, and 2.15 has no such option
		return lnd.Setting{}, ""
	}
	return lnd.Setting{Value: uint8(value), IsSet: true}, "the option tos of the kernel's " + module
}

// ReadTable reads one of LNet's tables in debugfs. It does not use ReadFile, since the kernel fails a read that has
// no room for all rows of an interface. It starts again if the table changes meanwhile, as when clients mount.
func ReadTable(root fs.FS, path string) (table string, err error) {
	const tries = 20
	for range tries {
		if table, err = readOnce(root, path); !errors.Is(err, syscall.ESTALE) {
			break
		}
	}
	return table, err
}

func readOnce(root fs.FS, path string) (string, error) {
	file, err := root.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // it was only read
	var text strings.Builder
	_, err = io.Copy(&text, file)
	return text.String(), err
}

// KernelNIDs returns the kernel's NIDs of one kind of net, if it can be seen and uses one of the ports.
// A node on other ports meets none of the kernel's peers.
func KernelNIDs(kind nid.Type, ports ...uint16) []nid.NID {
	nids, _ := kernelNIDs(os.DirFS("/sys"), kind, ports)
	return nids
}

func kernelNIDs(sys fs.FS, kind nid.Type, ports []uint16) (nids []nid.NID, err error) {
	table, err := ReadTable(sys, "kernel/debug/lnet/nis")
	if err != nil || !slices.ContainsFunc(kernelPorts(sys, kind), func(port uint16) bool { return slices.Contains(ports, port) }) {
		return nil, err
	}
	for word := range strings.FieldsSeq(table) {
		if id, err := nid.Parse(word); err == nil && strings.Contains(word, "@") && id.Net().Type == kind {
			nids = append(nids, id)
		}
	}
	return nids, nil
}

// kernelPorts returns those at which the kernel's LNet listens and dials.
func kernelPorts(sys fs.FS, kind nid.Type) []uint16 {
	const defaultService, defaultAcceptPort = 987, 988
	option := func(path string, fallback uint16) uint16 {
		if port, err := strconv.ParseUint(ReadText(sys, "module/"+path), 10, 16); err == nil {
			return uint16(port)
		}
		return fallback
	}
	if kind == nid.O2IB {
		return []uint16{option("ko2iblnd/parameters/service", defaultService)}
	}
	port := option("lnet/parameters/accept_port", defaultAcceptPort)
	return []uint16{port, option("lnet/parameters/accept_port_bulk", port)} // 2.15 has one port
}
