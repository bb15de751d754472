// Package kernel reads the state of the kernel's LNet (Lustre 2.12 to 2.17), and can ask it for a ping or a selftest. It changes no setting.
package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

// tables is where LNet shows its state, for as long as it is configured.
const tables = "sys/kernel/debug/lnet"

// Device is what /dev/lnet does.
type Device interface {
	// Ping pings from one of the kernel's NIDs. It returns when ctx ends, though the kernel may go on for a minute.
	Ping(ctx context.Context, from, to nid.NID) (Reply, error)
	// LocalHealth and Peer return [fs.ErrNotExist] for a NID that the kernel does not know.
	LocalHealth(nid.NID) (int, error)
	// Peer lists every NID of the nodes that have the given NIDs. It fails only if the kernel knows none of them.
	Peer(...nid.NID) ([]PeerNI, error)
	// Node and Counters stand in for debugfs, which Secure Boot closes even to root. They leave out IPv6 NIDs.
	Node() (localnode.Node, error)
	Counters() (Counters, error)
	// LocalMessages counts those of the interface at a place in [Load.NIs].
	LocalMessages(place int) (Messages, error)
}

// ErrWedged says that a request has not returned.
var ErrWedged = errors.New("the kernel's LNet does not answer: it may be hung")

// ErrElsewhere says that the kernel's LNet has no bearing on this process.
var ErrElsewhere = errors.New("is in another network namespace")

// PeerNI is one NID of a peer.
type PeerNI struct {
	NID    nid.NID
	Health int
	Messages
	// Failures counts the messages to it that were dropped, timed out or met an error.
	Failures uint64
}

// Messages counts those of an interface, or of a peer's NID.
type Messages struct{ Sent, Received, Dropped uint64 }

// Reply is what the kernel passes on of a ping's reply. That leaves out which NIDs are up.
type Reply struct {
	NIDs      []nid.NID
	MultiRail bool
}

// Host is the way to a machine's kernel.
type Host struct {
	Files fs.FS // the root directory
	Device
	// Selftest gives an order to the kernel's selftest console. It returns when ctx ends, though the kernel may go on.
	Selftest func(context.Context, Order) (Outcome, error)
	// HasAddress reports whether this network namespace has an address.
	HasAddress func(netip.Addr) bool
	// Symbols, if set, returns the versions of those that a module's file needs, or exports.
	Symbols func(file string, exported bool) map[string]string
	// OpenLog is for the kernel's log.
	OpenLog func() (Log, error)
	// AttachProbes is set only by a program that has eBPF.
	AttachProbes func() (Probes, error)

	// reads, if set, has those that are overdue, by their path.
	reads *overdue
}

// ThisHost returns the machine that the program runs on.
func ThisHost() Host {
	return Host{Files: os.DirFS("/"), Device: ioctls{}, Selftest: new(console).order, Symbols: moduleSymbols, OpenLog: openLog, reads: new(overdue), HasAddress: func(addr netip.Addr) bool {
		_, err := host.Find("", addr)
		return err == nil
	}}
}

type hostKey struct{}

// NewContext gives h to all that runs under the context.
func NewContext(ctx context.Context, h Host) context.Context {
	return context.WithValue(ctx, hostKey{}, h)
}

// FromContext returns the host of [NewContext], or else [ThisHost].
func FromContext(ctx context.Context) Host {
	if h, ok := ctx.Value(hostKey{}).(Host); ok {
		return h
	}
	return ThisHost()
}

// LNet is the kernel's node.
type LNet struct {
	localnode.Node
	// AcceptPort and Service are its TCP and RDMA ports, or 0 if the module is not loaded.
	AcceptPort, Service uint16
	// AcceptsNone says that it does not listen on tcp.
	AcceptsNone bool
}

// Read returns nil if the kernel's LNet is not loaded, or has no net. An error says, as a sentence, why one that is loaded cannot be seen.
func (h Host) Read() (*LNet, error) {
	if !h.HasLNet() {
		return nil, nil
	}
	nis, err := h.table("nis")
	if errors.Is(err, fs.ErrNotExist) && h.has(tables) {
		return nil, nil
	}
	var routes [][]string
	if err == nil {
		routes, err = h.table("routes")
	}
	l := &LNet{
		Node:       localnode.Node{Routes: parseRoutes(routes)},
		AcceptPort: h.AcceptPort(), Service: h.port("ko2iblnd", "service"), AcceptsNone: h.text("sys/module/lnet/parameters/accept") == "none",
	}
	for _, ni := range parseNIs(nis) {
		if ni.NID != nid.Loopback() {
			l.NIs = append(l.NIs, ni.NI)
		}
	}
	if h.asksInstead(err) {
		l.Node, err = h.Node()
	}
	l.Name = "the kernel's LNet"
	switch {
	case errors.Is(err, ErrWedged):
		return nil, err
	case errors.Is(err, syscall.ENETDOWN): // it is not configured
		return nil, nil
	case err != nil:
		return nil, errors.New("the kernel's LNet is loaded, but its nets and routes were not seen: that needs root")
	case len(l.NIs) == 0:
		return nil, nil
	case !slices.ContainsFunc(l.NIs, h.mayBeHere):
		return nil, fmt.Errorf("the kernel's LNet was left aside: %v %w", l.NIs[0].NID, ErrElsewhere)
	}
	return l, nil
}

// asksInstead reports whether the device may tell what a table has not.
func (h Host) asksInstead(err error) bool {
	return err != nil && !errors.Is(err, ErrWedged) && h.Device != nil
}

// PeerHealth returns [fs.ErrNotExist] for a NID that the kernel does not know.
func (h Host) PeerHealth(id nid.NID) (int, error) {
	nis, err := h.Peer(id)
	if i := slices.IndexFunc(nis, func(ni PeerNI) bool { return ni.NID == id }); i >= 0 {
		return nis[i].Health, nil
	}
	return 0, cmp.Or(err, fs.ErrNotExist)
}

// MayBeCutIPv6 reports whether a NID of a ping's [Reply] could be the first four bytes of an IPv6 NID, which is all that Lustre 2.16 and later pass on.
func (h Host) MayBeCutIPv6(id nid.NID) bool {
	if id.Net().Type != nid.TCP {
		return false
	}
	first := id.Addr().AsSlice()[0]
	if isGlobal, isUniqueLocal := first>>5 == 1, first>>1 == 0x7e; !isGlobal && !isUniqueLocal {
		return false
	}
	_, err := h.PeerHealth(id)
	return err != nil
}

// mayBeHere allows for an interface that is down because it has lost its address.
func (h Host) mayBeHere(ni localnode.NI) bool {
	kind := ni.NID.Net().Type
	isOnIP := kind == nid.TCP || kind == nid.O2IB
	return !isOnIP || ni.Down != "" || h.HasAddress(ni.NID.Addr())
}

// HasLNet reports whether lnet is loaded.
func (h Host) HasLNet() bool { return h.has("sys/module/lnet") }

// AcceptPort is the kernel's TCP port, or 0 if lnet is not loaded.
func (h Host) AcceptPort() uint16 { return h.port("lnet", "accept_port") }

// HasSelftest reports whether lnet_selftest is loaded.
func (h Host) HasSelftest() bool { return h.has("sys/module/lnet_selftest") }

func (h Host) has(path string) bool {
	_, err := fs.Stat(h.Files, path)
	return err == nil
}

func (h Host) port(module, option string) uint16 {
	port, _ := strconv.ParseUint(h.text("sys/module/"+module+"/parameters/"+option), 10, 16)
	return uint16(port)
}

// text returns nothing for a file that cannot be read.
func (h Host) text(path string) string {
	text, _ := h.read(path)
	return strings.TrimSpace(text)
}

// read gives up on a file that hangs, and does not try it again until that read returns.
func (h Host) read(path string) (string, error) {
	return awaitBriefly(cmp.Or(h.reads, new(overdue)), path, func() (string, error) { return host.ReadTable(h.Files, path) })
}

// table returns a table's rows as words.
func (h Host) table(name string) (rows [][]string, err error) {
	text, err := h.read(tables + "/" + name)
	rows = make([][]string, 0, strings.Count(text, "\n"))
	for line := range strings.Lines(text) {
		rows = append(rows, strings.Fields(line))
	}
	return rows, err
}
