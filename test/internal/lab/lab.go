// Package lab runs two or three QEMU guests joined by two rails, each with a Soft-RoCE
// device. They run the host's programs, and have no other network.
//
// Guest N has 192.0.2.N on eth0 (rxe0), and 198.51.100.N and 2001:db8::N on eth1 (rxe1).
package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	module      = "github.com/lnetd/lnetd/"
	bootTimeout = 3 * time.Minute
)

// Lab is a work folder with the guests' programs, from which guests can be booted again and again.
type Lab struct {
	// Accelerator is kvm, or tcg for emulation.
	Accelerator string
	dir         string
	kernel      kernel
	cpus        int // in each guest
	counts      bool
}

// Program is something to build for the guests, which find it on their path.
type Program struct {
	Name    string
	Package string // within the module
	Test    bool   // its test binary
	NoCgo   bool
	Race    bool   // with the race detector
	Binary  string // a finished program to copy, in the place of Package
}

// New fetches the kernel if need be, and builds the programs.
func New(ctx context.Context, programs ...Program) (_ *Lab, err error) {
	if err := checkHost(); err != nil {
		return nil, err
	}
	l := &Lab{cpus: 1}
	l.kernel, err = fetchKernel(ctx, os.Getenv("LNETD_LAB_KERNEL"), "linux-image-amd64")
	if err != nil {
		return nil, err
	}
	l.Accelerator = l.kernel.accelerator(ctx)
	l.dir, err = os.MkdirTemp("", "lnetd-lab")
	if err != nil {
		return nil, err
	}
	if err := l.fill(ctx, programs); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// fill writes what the guests need into the work folder.
func (l *Lab) fill(ctx context.Context, programs []Program) error {
	if err := os.Chmod(l.dir, 0o755); err != nil { // some tests run as an ordinary user in the guest
		return err
	}
	if err := errors.Join(os.Mkdir(l.Out(""), 0o755), os.Mkdir(l.bin(""), 0o755)); err != nil {
		return err
	}
	if err := os.WriteFile(l.bin("lab-network"), networkScript, 0o755); err != nil {
		return err
	}
	if err := l.kernel.writeInitramfs(ctx, l.dir); err != nil {
		return err
	}
	return l.Build(ctx, append(programs, Program{Name: "agent", Package: "test/internal/lab/agent", NoCgo: true})...)
}

// WithCPUs returns a lab that has the same programs, and guests with count CPUs each. Closing l closes both.
func (l *Lab) WithCPUs(count int) *Lab {
	other := *l
	other.cpus = count
	return &other
}

// WithKernel returns a lab that has the same programs, and the newest kernel of a series such as 6.12. Closing l closes both.
func (l *Lab) WithKernel(ctx context.Context, series string) (_ *Lab, err error) {
	other := *l
	if strings.HasPrefix(l.kernel.version, series+".") {
		return l, nil
	}
	other.kernel, err = fetchKernel(ctx, "", "linux-image-"+series+"-amd64")
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(other.kernel.initramfs(l.dir)); err == nil {
		return &other, nil
	}
	return &other, other.kernel.writeInitramfs(ctx, l.dir)
}

// Build adds programs for the guests that boot from now on.
func (l *Lab) Build(ctx context.Context, programs ...Program) error {
	var builds errgroup.Group
	builds.SetLimit(2) // a link uses one core
	for _, p := range programs {
		builds.Go(func() error {
			_, err := command(ctx, "", p.buildCommand(l.bin(p.Name))...)
			return err
		})
	}
	return builds.Wait()
}

func (p Program) buildCommand(output string) []string {
	if p.Binary != "" {
		return []string{"install", p.Binary, output}
	}
	cgo := "CGO_ENABLED=1"
	if p.NoCgo {
		cgo = "CGO_ENABLED=0"
	}
	args := []string{"env", cgo, "go", "build"}
	if p.Test {
		args = []string{"env", cgo, "go", "test", "-c", "-vet=off"}
	}
	if p.Race {
		args = append(args, "-race")
	}
	return append(args, "-o", output, strings.TrimSuffix(module+p.Package, "/"))
}

func (l *Lab) bin(name string) string { return filepath.Join(l.dir, "bin", name) }

// Out returns a path in the one folder that guests can write and the host can read.
func (l *Lab) Out(name string) string { return filepath.Join(l.dir, "out", name) }

// Kernel returns the version of the guests' kernel.
func (l *Lab) Kernel() string { return l.kernel.version }

// Close removes the work folder.
func (l *Lab) Close() error { return os.RemoveAll(l.dir) }

// Pair is two running guests.
type Pair struct{ A, B *Guest }

// Boot starts both guests, with memory MiB each, and waits until they are ready.
func (l *Lab) Boot(ctx context.Context, memory int) (*Pair, error) {
	guests, err := l.boot(ctx, memory, [2]bool{true, true}, [2]bool{})
	if err != nil {
		return nil, err
	}
	return &Pair{guests[0], guests[1]}, nil
}

// Chain is three running guests. Guest 1 is on the first rail alone and guest 3 on the second, so only guest 2 can join them.
type Chain struct{ OnO2IB, Middle, OnTCP *Guest }

// BootChain starts three guests, with memory MiB each, and waits until they are ready.
func (l *Lab) BootChain(ctx context.Context, memory int) (*Chain, error) {
	guests, err := l.boot(ctx, memory, [2]bool{true, false}, [2]bool{}, [2]bool{false, true})
	if err != nil {
		return nil, err
	}
	return &Chain{guests[0], guests[1], guests[2]}, nil
}

// Close ends the guests.
func (c *Chain) Close() {
	c.OnO2IB.close()
	c.Middle.close()
	c.OnTCP.close()
}

// boot starts a guest for each element of plugs, which says on which rails it is plugged into guest 2.
func (l *Lab) boot(ctx context.Context, memory int, plugs ...[2]bool) ([]*Guest, error) {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	sockets, err := os.MkdirTemp(l.dir, "")
	if err != nil {
		return nil, err
	}
	var guests []*Guest
	for i, plugged := range plugs {
		guests = append(guests, l.newGuest(i+1, memory, sockets, plugged))
	}
	err = guests[1].launch(ctx) // first, since its QEMU listens on the rails' sockets
	for _, g := range guests {
		if err == nil && g != guests[1] {
			err = g.launch(ctx)
		}
	}
	for _, g := range guests {
		if err == nil {
			_, err = g.Output(ctx, "true")
		}
	}
	if err != nil {
		for _, g := range guests {
			g.close()
		}
		return nil, err
	}
	return guests, nil
}

// Reset gives both guests the network and the RDMA devices that they had after booting. No program may be using those.
func (p *Pair) Reset(ctx context.Context) error {
	var resets errgroup.Group
	for _, g := range []*Guest{p.A, p.B} {
		resets.Go(func() error {
			_, err := g.Output(ctx, "lab-network reset")
			return err
		})
	}
	return resets.Wait()
}

// Close ends the guests.
func (p *Pair) Close() {
	p.A.close()
	p.B.close()
}

func (l *Lab) arguments(number, memory int, sockets, console, control string, plugged [2]bool) []string {
	// tsc=reliable: otherwise an emulated guest falls back to a clock that costs a trap to read.
	boot := fmt.Sprintf("console=ttyS0 loglevel=4 panic=-1 net.ifnames=0 tsc=reliable clocksource=tsc no_timer_check guest=%d work=%s modules=%s", number, l.dir, l.kernel.modules())
	accelerator, cpus := l.Accelerator, strconv.Itoa(l.cpus)
	if accelerator == "tcg" {
		accelerator += ",thread=multi" // a host thread for each CPU, so that the CPUs run at once
		// QEMU emulates no memory barriers unless there is room for two CPUs. Without them virtio loses wake-ups, and a NIC stops.
		boot += " nr_cpus=" + cpus
		cpus += fmt.Sprint(",maxcpus=", max(l.cpus, 2))
	}
	args := []string{
		"-accel", accelerator, "-cpu", "max", "-smp", cpus, "-m", strconv.Itoa(memory), "-nodefaults", "-display", "none", "-no-reboot",
		"-kernel", l.kernel.image(), "-initrd", l.kernel.initramfs(l.dir), "-append", boot,
		"-chardev", "file,id=console,append=on,path=" + console, "-serial", "chardev:console",
		"-virtfs", "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap",
		"-virtfs", "local,path=" + l.Out("") + ",mount_tag=out,security_model=none",
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent",
		"-chardev", "socket,id=agent,server=on,wait=off,path=" + control,
	}
	for rail := range 2 {
		listens, socket := "on", fmt.Sprintf("%s/rail%d", sockets, rail)
		if plugged[rail] {
			listens = "off"
		} else if number != 2 {
			socket += "-unplugged" // nobody connects to it
		}
		args = append(args,
			"-netdev", fmt.Sprintf("stream,id=rail%d,server=%s,addr.type=unix,addr.path=%s", rail, listens, socket),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=rail%d,mac=52:54:00:00:0%[1]d:0%d,romfile=", rail, number))
	}
	return args
}

func (l *Lab) newGuest(number, memory int, sockets string, plugged [2]bool) *Guest {
	g := &Guest{
		Number: number, lastRail: filepath.Join(sockets, "rail1"),
		console: filepath.Join(sockets, fmt.Sprint("console", number)), control: filepath.Join(sockets, fmt.Sprint("control", number)),
	}
	g.arguments = append(l.arguments(number, memory, sockets, g.console, g.control, plugged), l.countArguments(g)...)
	return g
}
