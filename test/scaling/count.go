package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// warmUp is enough messages to fill the free lists, and to reach each of 10,000 peers twice.
	warmUp = 400_000
	// countedMessages is how many are stepped through.
	countedMessages = 16
	countTries      = 5
)

// cost is what one message executes in user mode.
type cost struct {
	Instructions float64 `json:"instructions"`
	Locked       float64 `json:"locked"` // those with a lock prefix, and exchanges with memory

	byPlace map[uint64]int // instructions, by their address
}

var errBlocked = errors.New("the flow waits for a thread that has been stopped")

// beCounted is the child's side of [count]. It runs on the main thread, which is the one that the parent traces.
func beCounted(w workload) {
	f := w.spread(1).flows[0]
	f.run(warmUp)
	runtime.Gosched() // which clears a pending request to preempt
	mark(unix.SIGSTOP)
	messages := f.run(countedMessages)
	mark(unix.SIGUSR1)
	os.Exit(messages)
}

func mark(signal unix.Signal) {
	pid := uintptr(os.Getpid())
	_, _, _ = unix.RawSyscall(unix.SYS_TGKILL, pid, pid, uintptr(signal)) // the main thread exists
}

// count runs one flow in a child, and steps through its instructions while the child's other threads are stopped.
func count(w workload) (c cost) {
	runtime.LockOSThread() // a tracer is one thread
	defer runtime.UnlockOSThread()

	err := errBlocked
	for try := 0; try < countTries && errors.Is(err, errBlocked); try++ {
		c, err = countOnce(w)
	}
	check(err)
	return c
}

func countOnce(w workload) (c cost, err error) {
	child := exec.Command(must(os.Executable()), "-be-counted", w.name)
	child.Env = append(os.Environ(), "GODEBUG=asyncpreemptoff=1")
	child.Stderr = os.Stderr
	child.SysProcAttr = &unix.SysProcAttr{Ptrace: true, Pdeathsig: unix.SIGKILL}
	check(child.Start())
	t := tracee(child.Process.Pid)

	t.wait() // for the exec
	for signal := unix.Signal(0); ; {
		check(unix.PtraceCont(int(t), int(signal)))
		stopsAll := signal == unix.SIGSTOP
		signal = t.wait()
		if stopsAll {
			break
		}
	}

	if c, err = t.stepToMark(); err != nil {
		check(child.Process.Kill())
	} else {
		check(unix.PtraceDetach(int(t)))
		check(child.Process.Signal(unix.SIGCONT))
	}
	_ = child.Wait() // its status is the number of messages
	messages := float64(child.ProcessState.ExitCode())
	c.Instructions /= messages
	c.Locked /= messages
	return c, err
}

// tracee is the id of a thread that this one traces.
type tracee int

func (t tracee) wait() unix.Signal {
	var status unix.WaitStatus
	must(unix.Wait4(int(t), &status, unix.WALL, nil))
	return status.StopSignal()
}

func (t tracee) stepToMark() (c cost, err error) {
	c.byPlace = map[uint64]int{}
	var (
		registers unix.PtraceRegs
		previous  uint64
		code      [8]byte
	)
	for signal := unix.SIGTRAP; signal != unix.SIGUSR1; signal = t.wait() {
		check(unix.PtraceGetRegs(int(t), &registers))
		must(unix.PtracePeekText(int(t), uintptr(registers.PC()), code[:]))
		if function := runtime.FuncForPC(uintptr(registers.PC())); function.Name() == "runtime.futex" {
			return c, errBlocked
		}
		if registers.PC() != previous { // an instruction with a repeat prefix counts once
			c.Instructions++
			c.byPlace[registers.PC()]++
		}
		if isLocked(code[:]) {
			c.Locked++
		}
		previous = registers.PC()
		check(unix.PtraceSingleStep(int(t)))
	}
	return c, nil
}

// isLocked decodes the start of an amd64 instruction.
func isLocked(code []byte) bool {
	const lockPrefix, rexPrefix, exchange, twoRegisters = 0xF0, 0x40, 0x86, 0xC0
	if code[0]&0xF0 == rexPrefix {
		code = code[1:]
	}
	return code[0] == lockPrefix || (code[0]&^1 == exchange && code[1] < twoRegisters)
}

// printByFunction lists where the instructions of all counted messages lie. An inlined function counts for its caller.
func (c cost) printByFunction() {
	sums, total := map[string]int{}, 0
	for place, count := range c.byPlace {
		sums[runtime.FuncForPC(runtime.FuncForPC(uintptr(place)).Entry()).Name()] += count
		total += count
	}
	for _, name := range slices.SortedFunc(maps.Keys(sums), func(a, b string) int { return cmp.Compare(sums[b], sums[a]) }) {
		fmt.Printf("%6.0f  %s\n", c.Instructions*float64(sums[name])/float64(total), name)
	}
}
