// Package kernel reads the state of the kernel's LNet (Lustre 2.15 and 2.17), and can ask it for a ping. It changes no setting.
package kernel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/localnode"
	"github.com/lnetd/lnetd/nid"
)

// tables is where LNet shows its state, for as long as it is configured.
const tables = "sys/kernel/debug/lnet"

// MaxHealth is the health of an interface or a peer's NID that has had no failure lately.
const MaxHealth = 1000

// Device is what /dev/lnet does.
type Device interface {
	// Ping pings from one of the kernel's NIDs. It returns when ctx ends, though the kernel may go on for a minute.
	Ping(ctx context.Context, from, to nid.NID) (Reply, error)
	// LocalHealth and PeerHealth return [fs.ErrNotExist] for a NID that the kernel does not know.
	LocalHealth(nid.NID) (int, error)
	PeerHealth(nid.NID) (int, error)
	// LocalMessages counts those of the interface at a place in [Load.NIs].
	LocalMessages(place int) (Messages, error)
}

// Messages counts an interface's.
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
	// HasAddress reports whether this network namespace has an address.
	HasAddress func(netip.Addr) bool
}

// ThisHost returns the machine that the program runs on.
func ThisHost() Host {
	return Host{Files: os.DirFS("/"), Device: ioctls{}, HasAddress: func(addr netip.Addr) bool {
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
}

// Read returns nil if the kernel's LNet is not loaded, or has no net. An error says, as a sentence, why one that is loaded cannot be seen.
func (h Host) Read() (*LNet, error) {
	if !h.has("sys/module/lnet") {
		return nil, nil
	}
	nis, err := h.table("nis")
	if errors.Is(err, fs.ErrNotExist) && h.has(tables) {
		return nil, nil
	}
	routes, routesErr := h.table("routes")
	if err != nil || routesErr != nil {
		return nil, errors.New("the kernel's LNet is loaded, but its nets and routes were not seen: that needs root, and debugfs at /sys/kernel/debug")
	}
	l := &LNet{
		Node:       localnode.Node{Name: "the kernel's LNet", NIs: parseNIs(nis), Routes: parseRoutes(routes)},
		AcceptPort: h.port("lnet", "accept_port"), Service: h.port("ko2iblnd", "service"),
	}
	if len(l.NIs) == 0 {
		return nil, nil
	}
	if !slices.ContainsFunc(l.NIs, h.mayBeHere) {
		return nil, fmt.Errorf("the kernel's LNet was left aside: %v is in another network namespace", l.NIs[0].NID)
	}
	return l, nil
}

// mayBeHere allows for an interface that is down because it has lost its address.
func (h Host) mayBeHere(ni localnode.NI) bool {
	kind := ni.NID.Net().Type
	isOnIP := kind == nid.TCP || kind == nid.O2IB
	return !isOnIP || ni.Down != "" || h.HasAddress(ni.NID.Addr())
}

func (h Host) has(path string) bool {
	_, err := fs.Stat(h.Files, path)
	return err == nil
}

func (h Host) port(module, option string) uint16 {
	text, _ := fs.ReadFile(h.Files, "sys/module/"+module+"/parameters/"+option)
	port, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 16)
	return uint16(port)
}

// table returns a table's rows as words. It does not use ReadFile: the kernel fails a read that has no room for all of an interface's rows.
func (h Host) table(name string) (rows [][]string, err error) {
	file, err := h.Files.Open(tables + "/" + name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	var text strings.Builder
	_, err = io.Copy(&text, file)
	for line := range strings.Lines(text.String()) {
		rows = append(rows, strings.Fields(line))
	}
	return rows, err
}
