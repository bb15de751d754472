// SPDX-License-Identifier: Apache-2.0 OR MIT OR GPL-2.0-only

package trace

// The programs that count the messages of the kernel's LNet. Linux lets a program read its
// memory only if the program may be used under the GPL, so this file offers a choice of licences.

import (
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/host/kernel"
)

const messagesLicence = "Dual MIT/GPL"

// Where a message of Lustre 2.15 to 2.17 has its fields, on a 64-bit machine.
const (
	targetAt     = 32  // the next hop, or zero in a message that was only received
	fromAt       = 76  // the previous hop, or zero in a message that began here
	bufferAt     = 200 // nil in a message that is being forwarded
	sendingNIAt  = 208
	lengthAt     = 224
	wantedAt     = 228 // the length that the receiver has taken
	fieldsEnd    = 232
	netTypeInNID = 1
)

// A send's start is kept in a slot that its address selects: the address, and then the time.
// Two sends that meet in a slot leave the earlier one untimed.
const slotBits, slotSize = 16, 16

// arguments says where a kprobe's context has a function's first two.
type arguments struct{ first, second int16 }

var argumentsOn = map[string]arguments{"amd64": {112, 104}, "arm64": {0, 8}}

// Registers that keep their values over a call.
const messageReg, statusReg, countsReg, keyReg = asm.R6, asm.R7, asm.R8, asm.R9

// findSlot leaves the slot of the message in R1.
func findSlot(starts *ebpf.Map) asm.Instructions {
	const golden = 0x61c8864680b583eb // spreads addresses over the high bits
	return asm.Instructions{
		asm.LoadImm(asm.R2, golden, asm.DWord),
		asm.Mul.Reg(asm.R2, messageReg),
		asm.RSh.Imm(asm.R2, 64-slotBits),
		asm.Mul.Imm(asm.R2, slotSize),
		asm.LoadMapValue(asm.R1, starts.FD(), 0),
		asm.Add.Reg(asm.R1, asm.R2),
	}
}

// onSend notes when a message enters lnet_send(source, message, router).
func onSend(at arguments, starts *ebpf.Map) asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.LoadMem(messageReg, asm.R1, at.second, asm.DWord), asm.FnKtimeGetNs.Call()},
		findSlot(starts),
		asm.Instructions{asm.StoreMem(asm.R1, 8, asm.R0, asm.DWord), asm.StoreMem(asm.R1, 0, messageReg, asm.DWord)},
		done())
}

// The stack has a copy of the message's fields, and below it the first counts of a new NID.
const (
	copyAt  = -fieldsEnd
	zerosAt = copyAt - int16(unsafe.Sizeof(kernel.Probed{}))
)

func load(to asm.Register, field int16, size asm.Size) asm.Instruction {
	return asm.LoadMem(to, asm.RFP, copyAt+field, size)
}

func addressOf(to asm.Register, offset int16) asm.Instructions {
	return asm.Instructions{asm.Mov.Reg(to, asm.RFP), asm.Add.Imm(to, int32(offset))}
}

// onFinalize counts a message at lnet_finalize(message, status), which ends each send and each receive.
func onFinalize(at arguments, counts, starts *ebpf.Map) asm.Instructions {
	var field kernel.Probed
	return slices.Concat(
		copyFields(at),
		chooseKey(),
		findCounts(counts),
		asm.Instructions{
			asm.JNE.Imm32(statusReg, 0, "failed"),
			asm.JEq.Imm(keyReg, targetAt, "sent"),
			load(asm.R1, targetAt+netTypeInNID, asm.Byte),
			asm.JNE.Imm(asm.R1, 0, "transit"),
		},
		addOne("", unsafe.Offsetof(field.Received), load(asm.R2, wantedAt, asm.Word)),
		asm.Instructions{asm.Ja.Label("done")},
		addOne("transit", unsafe.Offsetof(field.Transit), load(asm.R2, wantedAt, asm.Word)),
		asm.Instructions{asm.Ja.Label("done")},
		addOne("sent", unsafe.Offsetof(field.Sent), load(asm.R2, lengthAt, asm.Word)),
		sinceStart(starts),
		addOne("", unsafe.Offsetof(field.Timed), asm.Mov.Reg(asm.R2, asm.R0)),
		asm.Instructions{
			asm.Ja.Label("done"),
			asm.JEq.Imm32(statusReg, -int32(unix.ENOENT), "done").WithSymbol("failed"), // nothing waited for it here, which is no fault of the peer
			asm.Mov.Imm(asm.R1, 1),
			addTo(unsafe.Offsetof(field.Failures), asm.R1),
		},
		done())
}

// copyFields ends the program if the message is nil.
func copyFields(at arguments) asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.LoadMem(messageReg, asm.R1, at.first, asm.DWord), asm.LoadMem(statusReg, asm.R1, at.second, asm.DWord)},
		addressOf(asm.R1, copyAt+targetAt),
		asm.Instructions{
			asm.Mov.Imm(asm.R2, fieldsEnd-targetAt),
			asm.Mov.Reg(asm.R3, messageReg),
			asm.Add.Imm(asm.R3, targetAt),
			asm.FnProbeReadKernel.Call(),
			asm.JNE.Imm(asm.R0, 0, "done"),
		})
}

// chooseKey takes the target of a message that was sent, and the previous hop of one that was received.
// A GET that is answered by RDMA has both, and no sending interface. Its buffer tells it from a message in transit.
func chooseKey() asm.Instructions {
	return asm.Instructions{
		asm.Mov.Imm(keyReg, targetAt),
		load(asm.R1, sendingNIAt, asm.DWord),
		asm.JNE.Imm(asm.R1, 0, "chosen"),
		load(asm.R1, fromAt+netTypeInNID, asm.Byte),
		asm.JEq.Imm(asm.R1, 0, "chosen"),
		load(asm.R1, targetAt+netTypeInNID, asm.Byte),
		asm.JEq.Imm(asm.R1, 0, "received"),
		load(asm.R1, bufferAt, asm.DWord),
		asm.JNE.Imm(asm.R1, 0, "chosen"),
		asm.Mov.Imm(keyReg, fromAt).WithSymbol("received"),
	}
}

// findCounts adds the NID if it is new, and ends the program if the map is full.
func findCounts(counts *ebpf.Map) asm.Instructions {
	mapAndKey := slices.Concat(asm.Instructions{asm.LoadMapPtr(asm.R1, counts.FD())}, addressOf(asm.R2, copyAt), asm.Instructions{asm.Add.Reg(asm.R2, keyReg)})
	lookUp := slices.Concat(mapAndKey, asm.Instructions{asm.FnMapLookupElem.Call(), asm.JNE.Imm(asm.R0, 0, "found")})
	var zeros asm.Instructions
	for at := zerosAt; at < copyAt; at += 8 {
		zeros = append(zeros, asm.StoreMem(asm.RFP, at, asm.R0, asm.DWord))
	}
	program := slices.Concat(
		lookUp,
		asm.Instructions{asm.Mov.Imm(asm.R0, 0)},
		zeros,
		mapAndKey,
		addressOf(asm.R3, zerosAt),
		asm.Instructions{asm.Mov.Imm(asm.R4, int32(ebpf.UpdateNoExist)), asm.FnMapUpdateElem.Call()},
		lookUp,
		asm.Instructions{asm.Ja.Label("done"), asm.Mov.Reg(countsReg, asm.R0).WithSymbol("found")})
	program[0] = program[0].WithSymbol("chosen")
	return program
}

// sinceStart leaves a send's time in R0, and ends the program if its start is not known.
func sinceStart(starts *ebpf.Map) asm.Instructions {
	return slices.Concat(
		asm.Instructions{load(asm.R1, sendingNIAt, asm.DWord), asm.JEq.Imm(asm.R1, 0, "done")},
		findSlot(starts),
		asm.Instructions{
			asm.LoadMem(statusReg, asm.R1, 8, asm.DWord),
			asm.LoadMem(asm.R2, asm.R1, 0, asm.DWord),
			asm.JNE.Reg(asm.R2, messageReg, "done"),
			asm.FnKtimeGetNs.Call(),
			asm.JLT.Reg(asm.R0, statusReg, "done"),
			asm.Sub.Reg(asm.R0, statusReg),
		})
}

// addOne adds 1 to a count, and to the sum after it what amount leaves in R2.
func addOne(label string, count uintptr, amount asm.Instruction) asm.Instructions {
	return asm.Instructions{amount.WithSymbol(label), addTo(count+8, asm.R2), asm.Mov.Imm(asm.R1, 1), addTo(count, asm.R1)}
}

func addTo(count uintptr, amount asm.Register) asm.Instruction {
	add := asm.StoreXAdd(countsReg, amount, asm.DWord)
	add.Offset = int16(count)
	return add
}

// done returns 0, so that the kernel makes no record for perf.
func done() asm.Instructions {
	return asm.Instructions{asm.Mov.Imm(asm.R0, 0).WithSymbol("done"), asm.Return()}
}
