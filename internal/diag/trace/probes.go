package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/host"
)

const (
	ringSize = 2 << 20 // about 20,000 events
	// maxDrain ends a read that a storm would keep going.
	maxDrain = 50_000
)

type probe struct {
	tracepoint
	format  format
	program *ebpf.Program
	link    link.Link
}

// Probes are programs attached to the kernel's tracepoints. Nil is none.
type Probes struct {
	ring, lost *ebpf.Map
	// lostCount is the one value of the map lost, as memory. A system call that looked it up would switch off the probes on its CPU meanwhile.
	lostCount *ebpf.Memory
	reader    *ringbuf.Reader
	attached  []probe
	lostSoFar uint64
	clock     clock
}

// Attach attaches to each tracepoint that it can, for connections with one of the ports at
// either end. The error says what is missing and the remedy; the probes are nil if that is all.
func Attach(ports []uint16) (*Probes, error) {
	dir, err := host.Tracefs()
	if err != nil {
		return nil, err
	}
	p := new(Probes)
	if err := p.makeMaps(); err != nil {
		return nil, errors.Join(explainBPF(err), p.Close())
	}
	var remedies []string
	missing := map[string][]string{}
	for _, t := range tracepoints() {
		if err := p.attach(dir, t, ports); err != nil {
			remedy := explainAttach(dir, &t, err)
			missing[remedy] = append(missing[remedy], t.String())
			if len(missing[remedy]) == 1 {
				remedies = append(remedies, remedy)
			}
		}
	}
	for _, remedy := range remedies {
		names := missing[remedy]
		if len(names) > 2 {
			names = []string{fmt.Sprintf("%s and %d more", names[0], len(names)-1)}
		}
		err = errors.Join(err, fmt.Errorf("cannot attach to %s: %s", strings.Join(names, " and "), remedy))
	}
	if len(p.attached) == 0 {
		return nil, errors.Join(err, p.Close())
	}
	return p, err
}

func explainBPF(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return errors.New("this process may not use eBPF: run as root, or with CAP_BPF and CAP_PERFMON")
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOSYS), errors.Is(err, ebpf.ErrNotSupported):
		return fmt.Errorf("%w: the probes need Linux 5.8 or later, with eBPF", err)
	}
	return err
}

func explainAttach(dir string, t *tracepoint, err error) string {
	if !errors.Is(err, fs.ErrNotExist) {
		return explainBPF(err).Error()
	}
	if _, err := os.Stat(filepath.Join(dir, "events", t.group)); err != nil && strings.HasSuffix(t.group, "_cma") {
		return "the kernel's RDMA connection manager is not loaded; 'modprobe rdma_cm' first to see o2ib"
	}
	return "this kernel lacks it"
}

func (p *Probes) makeMaps() (err error) {
	_ = rlimit.RemoveMemlock() // kernels before 5.11 charge maps to it; if that matters, the next call fails
	if p.ring, err = ebpf.NewMap(&ebpf.MapSpec{Name: "lnetd_events", Type: ebpf.RingBuf, MaxEntries: ringSize}); err != nil {
		return err
	}
	if p.lost, err = ebpf.NewMap(&ebpf.MapSpec{Name: "lnetd_lost", Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1, Flags: unix.BPF_F_MMAPABLE}); err != nil {
		return err
	}
	if p.lostCount, err = p.lost.Memory(); err != nil {
		return err
	}
	p.reader, err = ringbuf.NewReader(p.ring)
	return err
}

func (p *Probes) attach(dir string, t tracepoint, ports []uint16) error {
	text, err := os.ReadFile(filepath.Join(dir, "events", t.group, t.name, "format"))
	if err != nil {
		return err
	}
	a := probe{tracepoint: t}
	if a.format, err = parseFormat(string(text), t.fields); err != nil {
		return err
	}
	if a.program, err = ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "lnetd_trace", Type: ebpf.TracePoint, License: "Apache-2.0", Instructions: assemble(len(p.attached), a.format, ports, p.ring, p.lost),
	}); err != nil {
		return err
	}
	if a.link, err = link.Tracepoint(t.group, t.name, a.program, nil); err != nil {
		if errors.Is(err, fs.ErrPermission) { // the program has loaded, so it is not CAP_BPF that is missing
			err = errors.New("this process may not open perf events: run as root, or with CAP_PERFMON and kernel.perf_event_paranoid at 2 or less")
		}
		return errors.Join(err, a.program.Close())
	}
	p.attached = append(p.attached, a)
	return nil
}

// Count returns how many tracepoints are attached.
func (p *Probes) Count() int {
	if p == nil {
		return 0
	}
	return len(p.attached)
}

// drain appends what has happened since the last call, and returns how many events were lost meanwhile.
func (p *Probes) drain(into []sighting) (_ []sighting, lost int, err error) {
	p.clock.set(uptime)
	p.reader.SetDeadline(time.Now())
	var sample ringbuf.Record
	for i := 0; i < maxDrain && err == nil; i++ {
		if err = p.reader.ReadInto(&sample); err == nil {
			if s := p.decode(sample.RawSample); s.Name != "" {
				into = append(into, s)
			}
		}
	}
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return into, 0, fmt.Errorf("read the kernel's events: %w", err)
	}
	var count [8]byte
	if _, err := p.lostCount.ReadAt(count[:], 0); err != nil {
		return into, 0, fmt.Errorf("count lost events: %w", err)
	}
	total := binary.NativeEndian.Uint64(count[:])
	// The kernel also skips a program that would interrupt another. Since Linux 6.7 it counts those.
	for _, a := range p.attached {
		if stats, err := a.program.Stats(); err == nil {
			total += stats.RecursionMisses
		}
	}
	if total > p.lostSoFar {
		lost, p.lostSoFar = int(total-p.lostSoFar), total
	}
	return into, lost, nil
}

func (p *Probes) decode(sample []byte) sighting {
	order := binary.NativeEndian
	a := &p.attached[order.Uint32(sample[indexAt:])]
	s := sighting{thread: order.Uint32(sample[threadAt:]), Line: Line{View: Kernel, Time: p.clock.boot.Add(time.Duration(order.Uint64(sample[timeAt:])))}}
	a.decode(record{a.format, sample[recordAt:]}, &s)
	return s
}

// Close detaches the probes, all at once, since each waits for the kernel's readers.
func (p *Probes) Close() error {
	if p == nil {
		return nil
	}
	errs := make([]error, len(p.attached))
	var detaching sync.WaitGroup
	for i, a := range p.attached {
		detaching.Go(func() { errs[i] = errors.Join(a.link.Close(), a.program.Close()) })
	}
	detaching.Wait()
	if p.reader != nil {
		errs = append(errs, p.reader.Close())
	}
	return errors.Join(append(errs, p.ring.Close(), p.lost.Close())...)
}
