package qualify

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/lnetd/lnetd/internal/base/quirks"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/rdma"
)

// Adapter describes what was tried. A fact that the host does not give is empty.
type Adapter struct {
	Name     string `json:"name"`
	Driver   string `json:"driver"`
	Model    string `json:"model"`
	Firmware string `json:"firmware"`
	Link     string `json:"link"`
	Kernel   string `json:"kernel"`

	quirks     quirks.Quirks
	hasWindows bool
	unshared   skip // why it cannot share receive buffers, if it cannot
}

// mayRecommend rules out a key mode that can be fast in a trial and wrong in service.
// Lasting keys are only for trusted fabrics, and some devices' windows fail under packet loss, which no trial causes.
func (a *Adapter) mayRecommend(mode o2ib.KeyMode) bool {
	isFragile := mode == o2ib.KeysWindow && a.quirks.LossBreaksWindows
	return mode != o2ib.KeysLasting && !isFragile
}

func (o *Options) openFabric() (rdma.Fabric, error) {
	if o.Fabric != nil {
		return o.Fabric()
	}
	return rdma.Open()
}

// locate finds the device that has an address.
func locate(fabric rdma.Fabric, addr netip.Addr) (route rdma.Binding, err error) {
	id, err := fabric.NewID(1)
	if err != nil {
		return route, err
	}
	if err = id.Bind(netip.AddrPortFrom(addr, 0), false); err == nil {
		route, err = id.Binding()
	}
	if err != nil || route.Device == (rdma.DeviceKey{}) {
		err = fmt.Errorf("no RDMA device has the address %v: see 'lnetd doctor'", addr)
	}
	return route, errors.Join(err, id.Destroy())
}

func (o *Options) inspect() (_ Adapter, err error) {
	fabric, err := o.openFabric()
	if err != nil {
		return Adapter{}, err
	}
	defer func() { err = errors.Join(err, fabric.Close()) }()
	route, err := locate(fabric, o.Local.Addr())
	if err != nil {
		return Adapter{}, err
	}
	device, err := fabric.OpenDevice(route.Device)
	if err != nil {
		return Adapter{}, err
	}
	a := describe(device.Info(), route.Port)
	return a, errors.Join(a.try(device), device.Close())
}

func describe(info rdma.DeviceInfo, port uint8) Adapter {
	read := func(path ...string) string { return host.ReadText(os.DirFS("/"), path...) }
	dir := "sys/class/infiniband/" + info.Name
	portDir := fmt.Sprint(dir, "/ports/", port)
	a := Adapter{
		Name: info.Name, Driver: info.Driver, Firmware: read(dir, "fw_ver"), Kernel: read("proc/sys/kernel/osrelease"),
		Model:  strings.TrimSpace(read(dir, "hca_type") + " " + read(dir, "board_id")),
		Link:   strings.TrimSpace(read(portDir, "link_layer") + " " + read(portDir, "rate")),
		quirks: info.Quirks(),
	}
	switch {
	case info.SoftRoCE:
		a.Model = "Soft-RoCE"
	case info.IWARP:
		a.Link += ", iWARP"
	}
	return a
}

// try finds out what the device can make. Only a device that says that it cannot excuses a trial.
func (a *Adapter) try(device rdma.Device) (err error) {
	window, windowErr := device.NewWindow()
	a.hasWindows = !rdma.IsUnsupported(windowErr)
	if windowErr == nil {
		err = device.FreeWindow(window)
	}
	if device.Info().IWARP {
		a.unshared = "iWARP cannot share receive buffers"
		return err
	}
	queue, queueErr := device.NewSRQ(1)
	if rdma.IsUnsupported(queueErr) {
		a.unshared = "the adapter has no shared receive queues"
	}
	if queueErr == nil {
		err = errors.Join(err, queue.Destroy())
	}
	return err
}

// OwnAddresses returns two addresses in one subnet on one of this host's RDMA interfaces.
// Two interfaces will not do: by default, Linux ignores an ARP request from one of its own addresses.
// The first is the given one, if that is valid.
func OwnAddresses(first netip.Addr) (pair [2]netip.Addr, err error) {
	all, err := host.Addresses()
	if err != nil {
		return pair, err
	}
	fabric, err := rdma.Open()
	if err != nil {
		return pair, err
	}
	defer func() { err = errors.Join(err, fabric.Close()) }()
	var candidates []host.Address
	for _, a := range all {
		if addr := a.Prefix.Addr(); a.Up && addr.Is4() && !addr.IsLoopback() {
			if _, err := locate(fabric, addr); err == nil {
				candidates = append(candidates, a)
			}
		}
	}
	return choosePair(candidates, first)
}

func choosePair(candidates []host.Address, first netip.Addr) ([2]netip.Addr, error) {
	for _, a := range candidates {
		for _, b := range candidates {
			own, other := a.Prefix.Addr(), b.Prefix.Addr()
			isWanted := !first.IsValid() || own == first
			if isWanted && own != other && a.Prefix.Contains(other) && a.Interface == b.Interface {
				return [2]netip.Addr{own, other}, nil
			}
		}
	}
	return [2]netip.Addr{}, errors.New("no RDMA interface of this host has two IPv4 addresses of one subnet; " +
		"add one with 'ip address add', or name a peer that serves selftest")
}
