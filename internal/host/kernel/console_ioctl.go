package kernel

// The requests of the kernel's selftest console. Lustre 2.15 and 2.17 lay them out alike.

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const askConsole = readWrite | 8<<16 | 63

// The console's operations.
const (
	opDebug      = 0xc00
	opSessionNew = 0xc01
	opSessionEnd = 0xc02
	opGroupAdd   = 0xc10
	opNodesAdd   = 0xc14
	opBatchAdd   = 0xc20
	opBatchRun   = 0xc21
	opBatchStop  = 0xc22
	opTestAdd    = 0xc26
	opBatchQuery = 0xc27
	opStat       = 0xc30
)

// consoleArgument carries the argument of one operation.
type consoleArgument struct {
	header
	_           [28]byte
	operation   uint32
	_           [56]byte
	size        uint32
	argument    unsafe.Pointer
	summarySize uint32
	summary     *summary
}

// summary has the first error of an operation's RPCs, and the first status of their replies.
type summary struct {
	_      [4]uint32
	errno  uint32
	_      [8]uint32
	status uint32
	_      uint64
}

// link is a place in a circular list.
type link struct{ next, previous *link }

// nodeReply is where the kernel puts one node's answer.
type nodeReply struct {
	link
	_          process
	_          [2]int64
	state, _   uint32
	consoleNID uint64 // of the node's session
	_          uint64
	_          uint32
	value      uint32 // that session's timeout, or how many of a batch's tests or streams run
	_          [3]uint32
	payload    [128]byte // that session's name, or the counters
}

// stateBusy is that of a node in another session.
const stateBusy = 2

// list returns the head of a list with only this reply.
func (r *nodeReply) list() *link {
	head := &link{&r.link, &r.link}
	r.link = link{head, head}
	return head
}

type sessionArgument struct {
	key, timeout, _, features uint32
	id                        *[2]uint64
	nameSize                  uint32
	name                      *byte
}

// nameArgument adds a group or a batch. Its first field alone ends a session.
type nameArgument struct {
	key, nameSize uint32
	name          *byte
}

type nodesArgument struct {
	nameArgument
	count    uint32
	features *uint32
	nodes    *process
	replies  *link
}

type debugArgument struct {
	key, kind, _, timeout, _ uint32
	_                        uint64
	count                    uint32
	nodes                    *process
	replies                  *link
}

// debugNodes is the kind of debugArgument that names nodes.
const debugNodes = 3

type statArgument struct {
	key, timeout, _ uint32
	_               uint64
	count           uint32
	nodes           *process
	replies         *link
}

// batchArgument runs or stops a batch.
type batchArgument struct {
	key, force, nameSize uint32
	name                 *byte
	replies              *link
}

type queryArgument struct {
	key, test, ofClients, timeout, nameSize uint32
	name                                    *byte
	replies                                 *link
}

type testArgument struct {
	nameArgument
	kind, _, loop, concurrency, clients, servers, clientSize uint32
	client                                                   *byte
	serverSize                                               uint32
	server                                                   *byte
	parametersSize                                           uint32
	parameters                                               *bulkParameters
	unused                                                   *uint32 // but required
	replies                                                  *link
}

// The kinds of test.
const testBulk, testPing = 1, 2

type bulkParameters struct{ direction, size, _, check, _, _ uint32 }

type operationArgument interface {
	sessionArgument | nameArgument | nodesArgument | debugArgument | statArgument | batchArgument | queryArgument | testArgument
}

// operate returns as a [syscall.Errno] what has gone wrong in the kernel, and in the outcome what has gone wrong with a node.
func operate[T operationArgument](operation uint32, argument *T) (Outcome, error) {
	var s summary
	a := consoleArgument{
		operation: operation, size: uint32(unsafe.Sizeof(*argument)), argument: unsafe.Pointer(argument),
		summarySize: uint32(unsafe.Sizeof(s)), summary: &s,
	}
	err := withoutSignals(func() error { return ask(askConsole, &a.header, unsafe.Sizeof(a)) })
	return Outcome{Errno: syscall.Errno(s.errno), Status: syscall.Errno(s.status)}, err
}

// withoutSignals shields a request, since the console aborts its RPCs at any signal, and Go sends some of its own.
func withoutSignals(request func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	all.Val[0] = ^all.Val[0]
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &all, &before); err != nil {
		return err
	}
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }() // it has just worked
	return request()
}

func cString(text string) (*byte, uint32) { return unsafe.StringData(text), uint32(len(text)) }
