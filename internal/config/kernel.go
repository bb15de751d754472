package config

import (
	"cmp"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

var (
	lnetOptions = regexp.MustCompile(`(?m)^\s*options\s+lnet\s`)
	lustreMount = regexp.MustCompile(`(?m)^\s*[^#\s]\S*\s+\S+\s+lustre(_tgt)?\s`)
)

// readKernelFiles reads the files from which the kernel's LNet would be configured.
func readKernelFiles(root fs.FS) (document *Document, report Report, paths []string) {
	var files []File
	modprobeFiles, _ := fs.Glob(root, "etc/modprobe.d/*.conf")
	for _, path := range append(modprobeFiles, "etc/lnet.conf", "etc/lnet_routes.conf") {
		content, err := fs.ReadFile(root, path)
		if err == nil && (!strings.Contains(path, "modprobe") || lnetOptions.Match(content)) {
			files = append(files, File{Name: "/" + path, Content: content})
			paths = append(paths, "/"+path)
		}
	}
	document, report = Read(NoLookup, files...)
	return document, report, paths
}

// KernelNode describes the node that the host's files would make of the kernel's LNet. It is nil if they name no net.
func KernelNode(root fs.FS, h Host) (node *lnet.Config, paths []string, err error) {
	document, report, paths := readKernelFiles(root)
	if err := report.Err(); err != nil || !document.NamesNets() {
		return nil, paths, err
	}
	var state State
	report = state.Apply(Change{Verb: Add, Document: document, Fresh: true, Fragment: true}, h)
	return &state.Node, paths, report.Err()
}

// IsMeantToMount reports whether a host has Lustre's mount helper, or a line for it in fstab.
func IsMeantToMount(root fs.FS) bool { return len(signsOfMounting(root)) > 0 }

// signsOfMounting lists the files which say that a host is meant to mount Lustre.
func signsOfMounting(root fs.FS) (paths []string) {
	if fstab, _ := fs.ReadFile(root, "etc/fstab"); lustreMount.Match(fstab) {
		paths = append(paths, "/etc/fstab")
	}
	for _, helper := range []string{"sbin/mount.lustre", "usr/sbin/mount.lustre"} {
		if _, err := fs.Stat(root, helper); err == nil {
			return append(paths, "/"+helper)
		}
	}
	return paths
}

// TCPPorts returns the ports at which a node may listen on tcp. Its configuration has the defaults filled in.
func TCPPorts(node *lnet.Config) []uint16 {
	ports := []uint16{node.AcceptPort, cmp.Or(node.AcceptPortBulk, node.AcceptPort)}
	if node.AcceptDefaultPort {
		ports = append(ports, tcp.DefaultPort)
	}
	return ports
}

// KernelNeeds returns the files by which the kernel's LNet, once it starts, needs the address or the port of a node with one tcp interface.
// Lustre 2.15 listens on every address, and can share its port only with root's sockets.
func KernelNeeds(root fs.FS, h Host, node *lnet.Config, isRoot bool) (evidence []string) {
	read, _, paths := readKernelFiles(root) // a fault elsewhere in them does not free the nets
	nets := &Document{Interfaces: read.Interfaces, NetRules: read.NetRules, DefaultIB: read.DefaultIB, DefaultNet: true}
	ports := map[string]int64{}
	for _, s := range read.Settings {
		ports[s.Name] = s.Value
	}
	sharesPort := slices.ContainsFunc([]string{"accept_port", "accept_port_bulk"}, func(name string) bool {
		return slices.Contains(TCPPorts(node), uint16(cmp.Or(ports[name], tcp.DefaultPort)))
	})
	var kernel State
	report := kernel.Apply(Change{Verb: Add, Document: nets, Fresh: true}, h)
	clashes := slices.ContainsFunc(kernel.Node.Interfaces, func(i lnet.Interface) bool {
		return i.Net.Type == nid.TCP && (!isRoot || i.Addr == node.Interfaces[0].Addr)
	})
	mayClash := len(report.Errors) > 0 && nets.namesTCP() // as when a device has yet to come up
	if sharesPort && (clashes || mayClash) {
		return append(paths, signsOfMounting(root)...)
	}
	return nil
}

func (d *Document) namesTCP() bool {
	named := slices.Clone(d.Interfaces)
	for _, rule := range d.NetRules {
		named = append(named, rule.Interfaces...)
	}
	return slices.ContainsFunc(named, func(i InterfaceEntry) bool { return i.Net.Type == nid.TCP })
}
