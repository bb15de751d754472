package trace

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"

	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

// maxProbedNIDs bounds the map, which takes about 10 MiB of the kernel's memory.
const maxProbedNIDs = 1 << 16

// messageProbes end with their descriptors, so a process that is killed leaves none behind.
type messageProbes struct {
	counts *ebpf.Map
	link   link.Link
}

// AttachToMessages is for [kernel.Host.AttachProbes].
func AttachToMessages() (kernel.Probes, error) {
	at, isKnown := argumentsOn[runtime.GOARCH]
	if !isKnown {
		return nil, fmt.Errorf("lnetd has no probes for %s", runtime.GOARCH)
	}
	_ = rlimit.RemoveMemlock() // kernels before 5.11 charge maps to it; if that matters, the next call fails
	counts, err := ebpf.NewMap(&ebpf.MapSpec{Name: "lnetd_peers", Type: ebpf.Hash, KeySize: 8, ValueSize: uint32(unsafe.Sizeof(peerCounts{})), MaxEntries: maxProbedNIDs})
	if err != nil {
		return nil, explainBPF(err)
	}
	probe, err := attachToFinalize(onFinalize(at, counts))
	if err != nil {
		return nil, errors.Join(explainBPF(err), counts.Close())
	}
	return &messageProbes{counts, probe}, nil
}

func attachToFinalize(instructions asm.Instructions) (link.Link, error) {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "lnetd_messages", Type: ebpf.Kprobe, License: messagesLicence, Instructions: instructions})
	if err != nil {
		return nil, err
	}
	defer func() { _ = program.Close() }() // the link holds it
	probe, err := link.Kprobe("lnet_finalize", program, nil)
	if err != nil {
		return nil, fmt.Errorf("cannot probe lnet_finalize: %w", err)
	}
	return probe, nil
}

// Read implements [kernel.Probes].
func (p *messageProbes) Read() (map[nid.NID]kernel.Probed, error) {
	const batch = 512
	var (
		cursor ebpf.MapBatchCursor
		keys   = make([]uint64, batch)
		values = make([]peerCounts, batch)
		all    = map[nid.NID]kernel.Probed{}
	)
	for {
		count, err := p.counts.BatchLookup(&cursor, keys, values, nil)
		for _, v := range values[:count] {
			if id, err := nid.FromLarge(v.NID); err == nil { // the bytes after a short address can differ
				all[id] = all[id].Grown(kernel.Probed{}, v.Probed)
			}
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return all, nil
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the probes' counts: %w", err)
		}
	}
}

// Close implements [kernel.Probes].
func (p *messageProbes) Close() error { return errors.Join(p.link.Close(), p.counts.Close()) }
