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
	counts, starts *ebpf.Map
	links          []link.Link
}

// AttachToMessages is for [kernel.Host.AttachProbes].
func AttachToMessages() (kernel.Probes, error) {
	at, isKnown := argumentsOn[runtime.GOARCH]
	if !isKnown {
		return nil, fmt.Errorf("lnetd has no probes for %s", runtime.GOARCH)
	}
	p := new(messageProbes)
	err := p.makeMaps()
	if err == nil {
		err = p.attach("lnet_finalize", onFinalize(at, p.counts, p.starts))
	}
	if err == nil {
		err = p.attach("lnet_send", onSend(at, p.starts))
	}
	if err != nil {
		return nil, errors.Join(explainBPF(err), p.Close())
	}
	return p, nil
}

func (p *messageProbes) makeMaps() (err error) {
	_ = rlimit.RemoveMemlock() // kernels before 5.11 charge maps to it; if that matters, the next call fails
	p.counts, err = ebpf.NewMap(&ebpf.MapSpec{Name: "lnetd_peers", Type: ebpf.Hash, KeySize: nid.LargeSize, ValueSize: uint32(unsafe.Sizeof(kernel.Probed{})), MaxEntries: maxProbedNIDs})
	if err != nil {
		return err
	}
	p.starts, err = ebpf.NewMap(&ebpf.MapSpec{Name: "lnetd_starts", Type: ebpf.Array, KeySize: 4, ValueSize: slotSize << slotBits, MaxEntries: 1})
	return err
}

func (p *messageProbes) attach(function string, instructions asm.Instructions) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "lnetd_messages", Type: ebpf.Kprobe, License: messagesLicence, Instructions: instructions})
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }() // the link holds it
	probe, err := link.Kprobe(function, program, nil)
	if err != nil {
		return fmt.Errorf("cannot probe %s: %w", function, err)
	}
	p.links = append(p.links, probe)
	return nil
}

// Read implements [kernel.Probes].
func (p *messageProbes) Read() (map[nid.NID]kernel.Probed, error) {
	const batch = 512
	var (
		cursor ebpf.MapBatchCursor
		keys   = make([][nid.LargeSize]byte, batch)
		values = make([]kernel.Probed, batch)
		all    = map[nid.NID]kernel.Probed{}
	)
	for {
		count, err := p.counts.BatchLookup(&cursor, keys, values, nil)
		for i, key := range keys[:count] {
			if id, err := nid.FromLarge(key); err == nil { // the bytes after a short address can differ
				all[id] = all[id].Grown(kernel.Probed{}, values[i])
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
func (p *messageProbes) Close() (err error) {
	for _, probe := range p.links {
		err = errors.Join(err, probe.Close())
	}
	return errors.Join(err, p.counts.Close(), p.starts.Close())
}
