package trace

import (
	"encoding/binary"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// A sample is the tracepoint's index, the thread and the time, and then its record
// without the common part. The record's own offsets thus count from recordAt.
const (
	indexAt, threadAt, timeAt = 0, 4, 8
	recordAt                  = 16 - commonSize
)

// assemble returns a program that copies the records for the given ports to the ring, and
// counts those that do not fit. It calls no helper that is reserved for GPL programs.
func assemble(index int, f format, ports []uint16, ring, lost *ebpf.Map) asm.Instructions {
	const (
		ctx, sample = asm.R6, asm.R7
		noWakeup    = 1 // the reader polls
	)
	program := append(asm.Instructions{asm.Mov.Reg(ctx, asm.R1)}, filter(ctx, f, ports)...)
	program = append(program,
		asm.LoadMapPtr(asm.R1, ring.FD()).WithSymbol("copy"),
		asm.Mov.Imm(asm.R2, int32(recordAt+f.size)),
		asm.Mov.Imm(asm.R3, 0),
		asm.FnRingbufReserve.Call(),
		asm.JEq.Imm(asm.R0, 0, "full"),
		asm.Mov.Reg(sample, asm.R0),
		asm.StoreImm(sample, indexAt, int64(index), asm.Word),
		asm.FnGetCurrentPidTgid.Call(),
		asm.StoreMem(sample, threadAt, asm.R0, asm.Word),
		asm.FnKtimeGetNs.Call(),
		asm.StoreMem(sample, timeAt, asm.R0, asm.DWord))
	for at := commonSize; at < f.size; {
		size := asm.DWord
		if f.size-at < size.Sizeof() {
			size = asm.Byte // the kernel refuses a program that reads past the last field
		}
		program = append(program, asm.LoadMem(asm.R1, ctx, int16(at), size), asm.StoreMem(sample, int16(recordAt+at), asm.R1, size))
		at += size.Sizeof()
	}
	return append(program,
		asm.Mov.Reg(asm.R1, sample),
		asm.Mov.Imm(asm.R2, noWakeup),
		asm.FnRingbufSubmit.Call(),
		asm.Ja.Label("done"),
		asm.LoadMapValue(asm.R1, lost.FD(), 0).WithSymbol("full"),
		asm.Mov.Imm(asm.R2, 1),
		asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, 1).WithSymbol("done"), // 0 would hide the record from perf
		asm.Return())
}

// filter goes to "copy" if either port is wanted or the record has none, and otherwise to "done".
// Events fire in kernel workers and interrupts, so the process says nothing.
func filter(ctx asm.Register, f format, ports []uint16) (code asm.Instructions) {
	const portInSockaddr = 2
	offsets := []int{f.fields["sport"].offset, f.fields["dport"].offset}
	var order binary.AppendByteOrder = binary.NativeEndian
	if src, dst, ok := f.sockaddrs(); ok {
		offsets, order = []int{f.fields[src].offset + portInSockaddr, f.fields[dst].offset + portInSockaddr}, binary.BigEndian
	}
	if offsets[0] == 0 {
		return nil
	}
	for _, offset := range offsets {
		code = append(code, asm.LoadMem(asm.R1, ctx, int16(offset), asm.Half))
		for _, port := range ports {
			code = append(code, asm.JEq.Imm(asm.R1, int32(binary.NativeEndian.Uint16(order.AppendUint16(nil, port))), "copy"))
		}
	}
	return append(code, asm.Ja.Label("done"))
}
