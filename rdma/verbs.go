//go:build cgo

package rdma

/*
#cgo LDFLAGS: -ldl
#cgo noescape v_call
#cgo nocallback v_call
#include <stdlib.h>
#include "verbs_calls.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/base/quirks"
)

// The data path passes these types to C as they are.
var (
	_ [unsafe.Sizeof(SendWR{})]byte     = [C.sizeof_struct_send]byte{}
	_ [unsafe.Sizeof(RecvWR{})]byte     = [C.sizeof_struct_recv]byte{}
	_ [unsafe.Sizeof(Completion{})]byte = [C.sizeof_struct_completion]byte{}
	_ [unsafe.Sizeof(quickArgs{})]byte  = [C.sizeof_struct_args]byte{}
)

type quickArgs struct {
	object C.handle
	list   unsafe.Pointer
	n      C.int
	option C.uint32_t
}

// quick calls a function of the data path.
func quick(function unsafe.Pointer, a quickArgs) C.int {
	if hasDirectCalls {
		return C.int(directCall(function, unsafe.Pointer(&a)))
	}
	return viaCgo(function, a)
}

// lastByte is a C function that needs no device, for testing both ways of calling.
var lastByte = C.lnetd_last_byte

func viaCgo(function unsafe.Pointer, a quickArgs) C.int {
	// As an unsafe.Pointer the list would fail cgo's check whenever it is a field of a struct that has pointers.
	return C.v_call(function, a.object, (*C.char)(a.list), a.n, a.option)
}

// inlineSize fits a header and a small RPC, which then need no DMA read.
const inlineSize = 320

// allowDestroy is libibverbs' switch for a device that was reset or unplugged. Without it every destroy then fails, and frees nothing.
const allowDestroy = "RDMAV_ALLOW_DISASSOC_DESTROY"

var loadVerbs = sync.OnceValue(func() error {
	if _, isSet := os.LookupEnv(allowDestroy); !isSet {
		if err := os.Setenv(allowDestroy, "1"); err != nil {
			return err
		}
	}
	if why := C.v_load(); why != nil {
		defer C.free(unsafe.Pointer(why))
		return fmt.Errorf("%w: %s; install rdma-core (Debian: libibverbs1 and ibverbs-providers), or use a tcp network", ErrUnavailable, C.GoString(why))
	}
	raiseLockedMemory()
	return nil
})

// check turns a C result into an error. Some providers negate their errnos.
func check(what string, code C.int) error {
	if code == 0 {
		return nil
	}
	return describe(what, unix.Errno(max(code, -code)))
}

type verbsDevice struct {
	info        DeviceInfo
	context, pd C.handle
	destroyer   *asyncDestroyer
	async       asyncChannel
}

func openDevice(key DeviceKey) (Device, error) {
	var name [64]byte
	copy(name[:len(name)-1], key.Name)
	context := C.v_open(C.int(key.index), C.uint64_t(key.guid), (*C.char)(unsafe.Pointer(&name[0])), C.size_t(len(name)))
	if context.err == C.ENOTUNIQ {
		return nil, fmt.Errorf("%w: several devices have this one's GUID, and the kernel or rdma-core is too old to tell them apart; give each its own GUID", ErrUnavailable)
	}
	if err := check("open the verbs device", context.err); err != nil {
		return nil, fmt.Errorf("%w: %w; install its provider (Debian: ibverbs-providers) and allow access to /dev/infiniband", ErrUnavailable, err)
	}
	d := &verbsDevice{context: context.h, info: DeviceInfo{Name: unix.ByteSliceToString(name[:]), Kind: quirks.Kind{IWARP: context.b != 0}}}
	if err := d.init(int(context.a)); err != nil {
		return nil, errors.Join(err, check("close device", C.v_close(context.h)))
	}
	return d, nil
}

func (d *verbsDevice) init(asyncFD int) (err error) {
	var attr C.struct_v_device_attr
	if err := check("query device", C.v_query(d.context, &attr)); err != nil {
		return err
	}
	if d.async.file, err = pollable(asyncFD, "event channel"); err != nil {
		return err
	}
	d.async.queues = map[uintptr]*verbsCQ{}
	pd := C.v_new_pd(d.context)
	if err := check("create protection domain", pd.err); err != nil {
		return errors.Join(err, d.async.close())
	}
	d.pd = pd.h
	info, dir := &d.info, "/sys/class/infiniband/"+d.info.Name
	info.MaxCQEntries, info.MaxQPEntries = int(attr.max_cqe), int(attr.max_qp_wr)
	description, _ := os.ReadFile(dir + "/node_desc")
	info.SoftRoCE = quirks.IsSoftRoCE(string(description), uint32(attr.vendor_id))
	if driver, err := os.Readlink(dir + "/device/driver"); err == nil {
		info.Driver = filepath.Base(driver)
	}
	_, err = os.Stat("/sys/module/mlx_compat")
	info.MellanoxOFED = err == nil
	if info.Quirks().SlowDestroy {
		d.destroyer = newAsyncDestroyer()
	}
	return nil
}

func (d *verbsDevice) Info() DeviceInfo { return d.info }

func (d *verbsDevice) Close() error {
	return errors.Join(d.destroyer.close(), d.async.close(), check("free protection domain", C.v_free_pd(d.pd)), check("close device", C.v_close(d.context)))
}

func (d *verbsDevice) takeAsyncEvent(handle func(AsyncEvent)) (found bool, err error) {
	taken := C.v_take_async(d.context)
	if taken.err == C.EAGAIN {
		return false, nil
	}
	if err := check("read asynchronous event", taken.err); err != nil {
		return false, err
	}
	defer C.v_ack_async(taken)
	e := AsyncEvent{Type: AsyncType(taken._type), QP: uint32(taken.qp)}
	if e.Type == cqOverrun {
		e.CQ = d.async.queue(uintptr(taken.element))
	}
	if e.Type == srqError {
		e.SRQ = verbsSRQ{taken.element, d.destroyer}
	}
	handle(e)
	return true, nil
}

func (d *verbsDevice) Register(b []byte, access Access) (MR, error) {
	mr := C.v_register(d.pd, C.uintptr_t(Addr(b)), C.size_t(len(b)), C.int(access&^Relaxed), C.bool(access&Relaxed != 0))
	if err := check("register memory", mr.err); err != nil {
		return MR{}, explainPinning(err, len(b))
	}
	return MR{uintptr(mr.h), uint32(mr.a), uint32(mr.b)}, nil
}

func (d *verbsDevice) Deregister(mr MR) error {
	return check("deregister memory", C.v_deregister(C.handle(mr.Handle)))
}

func (d *verbsDevice) NewWindow() (Window, error) {
	w := C.v_new_window(d.pd)
	return Window{uintptr(w.h), uint32(w.a)}, check("create memory window", w.err)
}

func (d *verbsDevice) FreeWindow(w Window) error {
	return check("free memory window", C.v_free_window(C.handle(w.Handle)))
}

type verbsCQ struct {
	*watcher
	cq, channel C.handle
	device      *verbsDevice
}

func (d *verbsDevice) NewCQ(entries, vector int) (CQ, error) {
	vectors := max(int(C.v_vectors(d.context)), 1)
	channel := C.v_new_channel(d.context)
	if err := check("create completion channel", channel.err); err != nil {
		return nil, err
	}
	cq := C.v_new_cq(d.context, channel.h, C.int(entries), C.int(vector%vectors))
	if err := check("create completion queue", cq.err); err != nil {
		return nil, errors.Join(explainPinning(err, entries*64), check("free completion channel", C.v_free_channel(channel.h)))
	}
	q := &verbsCQ{cq: cq.h, channel: channel.h, device: d}
	var err error
	if q.watcher, err = newWatcher(int(channel.a), q); err != nil {
		return nil, errors.Join(err, q.free())
	}
	d.async.add(q)
	return q, nil
}

func (q *verbsCQ) arm() error {
	return check("arm completion queue", quick(C.lnetd_arm, quickArgs{object: q.cq}))
}

func (q *verbsCQ) takeEvent() (bool, error) {
	code := quick(C.lnetd_take_event, quickArgs{object: q.channel})
	if code == C.EAGAIN {
		return false, nil
	}
	return true, check("read completion event", code)
}

func (q *verbsCQ) Poll(into []Completion) (int, error) {
	for total := 0; ; {
		room := min(len(into)-total, C.BATCH)
		n := int(quick(C.lnetd_poll, quickArgs{q.cq, unsafe.Pointer(unsafe.SliceData(into[total:])), C.int(room), 0}))
		if n < 0 {
			return total, describe("poll completion queue", unix.EIO)
		}
		racePolled(q)
		total += n
		if n < room || total == len(into) {
			return total, nil
		}
	}
}

func (q *verbsCQ) free() error {
	return errors.Join(check("destroy completion queue", C.v_free_cq(q.cq)), check("free completion channel", C.v_free_channel(q.channel)))
}

func (q *verbsCQ) Destroy() error {
	q.device.destroyer.wait()
	defer q.device.async.remove(q)
	return errors.Join(q.file.Close(), q.free())
}

type verbsSRQ struct {
	srq       C.handle
	destroyer *asyncDestroyer
}

func (d *verbsDevice) NewSRQ(entries int) (SRQ, error) {
	srq := C.v_new_srq(d.pd, C.uint32_t(entries))
	if err := check("create shared receive queue", srq.err); err != nil {
		return nil, explainPinning(err, entries*64)
	}
	return verbsSRQ{srq.h, d.destroyer}, nil
}

func (s verbsSRQ) PostRecv(wrs []RecvWR) error { return postRecv(s.srq, 1, wrs) }

func (s verbsSRQ) Destroy() error {
	s.destroyer.wait()
	return check("destroy shared receive queue", C.v_free_srq(s.srq))
}

type verbsQP struct {
	qp          C.handle
	num, inline C.uint32_t
	shared      bool
	destroyer   *asyncDestroyer
	cq          *verbsCQ
}

func (d *verbsDevice) NewQP(config QPConfig) (QP, error) {
	q, ok := config.CQ.(*verbsCQ)
	srq, shared := config.SRQ.(verbsSRQ)
	foreignSRQ := config.SRQ != nil && !shared
	if !ok || foreignSRQ {
		return nil, errors.New("the queue pair's queues belong to another fabric")
	}
	var qp C.struct_made
	// No query tells how much a device can inline.
	for _, inline := range []C.uint32_t{inlineSize, 64, 0} {
		qp = C.v_new_qp(d.pd, q.cq, srq.srq, C.uint32_t(config.Sends), C.uint32_t(config.Receives), inline)
		if qp.err == 0 {
			return &verbsQP{qp.h, qp.a, qp.b, shared, d.destroyer, q}, nil
		}
	}
	return nil, explainPinning(check("create queue pair", qp.err), (config.Sends+config.Receives)*64)
}

func (q *verbsQP) Number() uint32 { return uint32(q.num) }

func (q *verbsQP) Inline() int { return int(q.inline) }

func (q *verbsQP) sharesReceives() bool { return q.shared }

func (q *verbsQP) modify(state qpState, attributes *qpAttributes) error {
	var notReadyWait C.uint8_t // 0 is the longest, 655 ms, which the CM asks for too
	if q.shared {
		notReadyWait = 14 // 1.28 ms: a shared queue is refilled at once
	}
	return check("modify queue pair", C.v_modify_qp(q.qp, C.uint32_t(state), unsafe.Pointer(attributes), notReadyWait))
}

func (q *verbsQP) PostSend(wrs []SendWR) (err error) {
	for n := 0; len(wrs) > 0 && err == nil; wrs = wrs[n:] {
		n = min(len(wrs), C.BATCH)
		err = check("post send", quick(C.lnetd_post_send, quickArgs{q.qp, unsafe.Pointer(&wrs[0]), C.int(n), q.inline}))
	}
	return err
}

func (q *verbsQP) PostRecv(wrs []RecvWR) error {
	racePosted(q.cq)
	return postRecv(q.qp, 0, wrs)
}

func postRecv(queue C.handle, shared C.uint32_t, wrs []RecvWR) (err error) {
	for n := 0; len(wrs) > 0 && err == nil; wrs = wrs[n:] {
		n = min(len(wrs), C.BATCH)
		err = check("post receive", quick(C.lnetd_post_recv, quickArgs{queue, unsafe.Pointer(&wrs[0]), C.int(n), shared}))
	}
	return err
}

func (q *verbsQP) Stop() error { return check("stop queue pair", C.v_halt_qp(q.qp, C.V_QPS_ERR)) }

func (q *verbsQP) free() error { return check("destroy queue pair", C.v_free_qp(q.qp)) }

func (q *verbsQP) Destroy() error {
	if q.destroyer == nil || C.v_halt_qp(q.qp, C.V_QPS_RESET) != 0 {
		return q.free()
	}
	q.destroyer.take(q.free)
	return nil
}
