// SPDX-License-Identifier: Apache-2.0 OR MIT OR GPL-2.0-only

package trace

// The program that counts the messages of the kernel's LNet. Linux lets a program read its
// memory only if the program may be used under the GPL, so this file offers a choice of licences.

import (
	"slices"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

const messagesLicence = "Dual MIT/GPL"

// Where a message of Lustre 2.15 to 2.17 has its fields, on a 64-bit machine.
const (
	targetAt      = 32 // the next hop, or zero in a message that was only received
	fromAt        = 76 // the previous hop, or zero in a message that began here
	deadlineAt    = 144
	bufferAt      = 200 // nil in a message that is being forwarded
	sendingNIAt   = 208
	receivingNIAt = 216
	lengthAt      = 224
	wantedAt      = 228 // the length that the receiver has taken
	fieldsEnd     = 232
	netTypeInNID  = 1
)

// peerCounts is a value of the map.
type peerCounts struct {
	kernel.Probed
	// Timeout is how far ahead the kernel sets the deadlines of this NID's messages, or 0 until that is known.
	Timeout uint64
	NID     [nid.LargeSize]byte
	_       [4]byte
}

const (
	timeoutAt, nidAt = int16(unsafe.Offsetof(peerCounts{}.Timeout)), int16(unsafe.Offsetof(peerCounts{}.NID))
	second           = int32(time.Second)
)

// arguments says where a kprobe's context has the probed function's first two arguments.
type arguments struct{ first, second int16 }

var argumentsOn = map[string]arguments{"amd64": {112, 104}, "arm64": {0, 8}}

// Registers that keep their values over a call. sideReg is the offset of the peer's NID, and nidReg the frame pointer plus that offset.
const nidReg, statusReg, countsReg, sideReg = asm.R6, asm.R7, asm.R8, asm.R9

// The stack has a copy of the message's fields, the key, and the first value of a new NID.
const (
	copyAt  = -fieldsEnd
	keyAt   = copyAt - 8
	firstAt = keyAt - int16(unsafe.Sizeof(peerCounts{}))
)

func load(to asm.Register, field int16, size asm.Size) asm.Instruction {
	return asm.LoadMem(to, asm.RFP, copyAt+field, size)
}

func addressOf(to asm.Register, offset int16) asm.Instructions {
	return asm.Instructions{asm.Mov.Reg(to, asm.RFP), asm.Add.Imm(to, int32(offset))}
}

// onFinalize counts a message at lnet_finalize(message, status), which ends each send and each receive.
func onFinalize(at arguments, counts *ebpf.Map) asm.Instructions {
	var field kernel.Probed
	return slices.Concat(
		copyFields(at),
		choosePeer(),
		makeKey(),
		findCounts(counts),
		asm.Instructions{
			asm.JNE.Imm32(statusReg, 0, "failed"),
			asm.JEq.Imm(sideReg, targetAt, "sent"),
			load(asm.R1, targetAt+netTypeInNID, asm.Byte),
			asm.JNE.Imm(asm.R1, 0, "transit"),
		},
		addOne("", unsafe.Offsetof(field.Received), load(asm.R2, wantedAt, asm.Word)),
		learnTimeout(),
		asm.Instructions{asm.Ja.Label("done")},
		addOne("transit", unsafe.Offsetof(field.Transit), load(asm.R2, wantedAt, asm.Word)),
		asm.Instructions{asm.Ja.Label("done")},
		addOne("sent", unsafe.Offsetof(field.Sent), load(asm.R2, lengthAt, asm.Word)),
		sendTime(),
		addOne("", unsafe.Offsetof(field.Timed), asm.Mov.Reg(asm.R2, asm.R0)),
		asm.Instructions{
			asm.Ja.Label("done"),
			asm.JEq.Imm32(statusReg, -int32(unix.ENOENT), "done").WithSymbol("failed"), // these three are this host's own doing
			asm.JEq.Imm32(statusReg, -int32(unix.ECANCELED), "done"),
			asm.JEq.Imm32(statusReg, -int32(unix.ESHUTDOWN), "done"),
			asm.Mov.Imm(asm.R1, 1),
			addTo(unsafe.Offsetof(field.Failures), asm.R1),
		},
		done())
}

// copyFields ends the program if the message is nil.
func copyFields(at arguments) asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.LoadMem(asm.R3, asm.R1, at.first, asm.DWord), asm.LoadMem(statusReg, asm.R1, at.second, asm.DWord)},
		addressOf(asm.R1, copyAt+targetAt),
		asm.Instructions{
			asm.Mov.Imm(asm.R2, fieldsEnd-targetAt),
			asm.Add.Imm(asm.R3, targetAt),
			asm.FnProbeReadKernel.Call(),
			asm.JNE.Imm(asm.R0, 0, "done"),
		})
}

// choosePeer takes the target of a message that was sent, and the previous hop of one that was received.
// A GET that is answered by RDMA has both, and no sending interface. Its buffer tells it from a message in transit.
func choosePeer() asm.Instructions {
	return asm.Instructions{
		asm.Mov.Imm(sideReg, targetAt),
		load(asm.R1, sendingNIAt, asm.DWord),
		asm.JNE.Imm(asm.R1, 0, "chosen"),
		load(asm.R1, fromAt+netTypeInNID, asm.Byte),
		asm.JEq.Imm(asm.R1, 0, "chosen"),
		load(asm.R1, targetAt+netTypeInNID, asm.Byte),
		asm.JEq.Imm(asm.R1, 0, "received"),
		load(asm.R1, bufferAt, asm.DWord),
		asm.JNE.Imm(asm.R1, 0, "chosen"),
		asm.Mov.Imm(sideReg, fromAt).WithSymbol("received"),
	}
}

// makeKey folds the NID into 8 bytes, which the kernel looks up faster than 20.
func makeKey() asm.Instructions {
	const spread = 0x61c8864680b583eb // odd, so no two IPv4 NIDs of a net meet
	program := asm.Instructions{asm.Mov.Reg(nidReg, asm.RFP).WithSymbol("chosen"), asm.Add.Reg(nidReg, sideReg), asm.Mov.Imm(asm.R1, 0), asm.LoadImm(asm.R3, spread, asm.DWord)}
	for at := int16(nid.LargeSize - 4); at >= 0; at -= 4 {
		program = append(program, asm.Mul.Reg(asm.R1, asm.R3), asm.LoadMem(asm.R2, nidReg, copyAt+at, asm.Word), asm.Xor.Reg(asm.R1, asm.R2))
	}
	return append(program, asm.StoreMem(asm.RFP, keyAt, asm.R1, asm.DWord))
}

// findCounts adds the NID if it is new, and ends the program if the map is full.
func findCounts(counts *ebpf.Map) asm.Instructions {
	mapAndKey := append(addressOf(asm.R2, keyAt), asm.LoadMapPtr(asm.R1, counts.FD()))
	lookUp := slices.Concat(mapAndKey, asm.Instructions{asm.FnMapLookupElem.Call(), asm.JNE.Imm(asm.R0, 0, "found")})
	first := asm.Instructions{asm.Mov.Imm(asm.R0, 0)}
	for at := firstAt; at < keyAt; at += 8 {
		first = append(first, asm.StoreMem(asm.RFP, at, asm.R0, asm.DWord))
	}
	for at := int16(0); at < nid.LargeSize; at += 4 {
		first = append(first, asm.LoadMem(asm.R0, nidReg, copyAt+at, asm.Word), asm.StoreMem(asm.RFP, firstAt+nidAt+at, asm.R0, asm.Word))
	}
	return slices.Concat(
		lookUp,
		first,
		mapAndKey,
		addressOf(asm.R3, firstAt),
		asm.Instructions{asm.Mov.Imm(asm.R4, int32(ebpf.UpdateNoExist)), asm.FnMapUpdateElem.Call()},
		lookUp,
		asm.Instructions{asm.Ja.Label("done"), asm.Mov.Reg(countsReg, asm.R0).WithSymbol("found")})
}

// timeLeft leaves in R2 the time until the message's deadline, and ends the program if that has passed.
// The kernel sets a deadline when it has chosen an interface, a whole number of seconds ahead.
func timeLeft() asm.Instructions {
	return asm.Instructions{asm.FnKtimeGetNs.Call(), load(asm.R2, deadlineAt, asm.DWord), asm.Sub.Reg(asm.R2, asm.R0), asm.JSLE.Imm(asm.R2, 0, "done")}
}

// learnTimeout learns how many seconds ahead the kernel sets deadlines. It rounds up the time left of a small incoming message, which ends within a second.
// The number depends on the release, the driver and the settings. A second probe, at a send's start, would cost over 5% of a small RPC.
func learnTimeout() asm.Instructions {
	const every, small = 64, 4096
	return slices.Concat(
		asm.Instructions{
			asm.LoadMem(asm.R1, countsReg, int16(unsafe.Offsetof(peerCounts{}.Received)), asm.DWord),
			asm.And.Imm(asm.R1, every-1),
			asm.JEq.Imm(asm.R1, 0, "learn"),
			asm.LoadMem(asm.R1, countsReg, timeoutAt, asm.DWord),
			asm.JNE.Imm(asm.R1, 0, "done"),
			load(asm.R1, receivingNIAt, asm.DWord).WithSymbol("learn"),
			asm.JEq.Imm(asm.R1, 0, "done"),
			load(asm.R1, wantedAt, asm.Word),
			asm.JGT.Imm(asm.R1, small, "done"),
		},
		timeLeft(),
		asm.Instructions{
			asm.Add.Imm(asm.R2, second-1),
			asm.Div.Imm(asm.R2, second),
			asm.Mul.Imm(asm.R2, second),
			asm.StoreMem(countsReg, timeoutAt, asm.R2, asm.DWord),
		})
}

// sendTime leaves the send's duration in R0, and ends the program if that is not known.
// Reading the clock is dear, so it times one send in eight. Multiples of the golden ratio pick them, which keep step with no pattern of RPCs.
func sendTime() asm.Instructions {
	const golden, oneInEight = 0x61c88647, 32 - 3
	return slices.Concat(
		asm.Instructions{
			asm.LoadMem(asm.R1, countsReg, int16(unsafe.Offsetof(peerCounts{}.Sent)), asm.DWord),
			asm.Mul.Imm32(asm.R1, golden),
			asm.RSh.Imm32(asm.R1, oneInEight),
			asm.JNE.Imm(asm.R1, 0, "done"),
			load(asm.R1, sendingNIAt, asm.DWord),
			asm.JEq.Imm(asm.R1, 0, "done"),
		},
		timeLeft(),
		asm.Instructions{asm.LoadMem(asm.R0, countsReg, timeoutAt, asm.DWord), asm.Sub.Reg(asm.R0, asm.R2), asm.JSLT.Imm(asm.R0, 0, "done")})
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
