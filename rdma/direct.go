//go:build cgo && !go1.27 && !plaincgo

package rdma

import "unsafe"

const hasDirectCalls = true

// directCall runs a C function on the system stack, as cgo does, but without
// telling the scheduler. Telling it wakes the runtime's monitor thread after
// every idle moment, which was a third of the CPU time of a round trip. The
// function must not sleep, since nothing can preempt it.
//
// This is the runtime's own entry point, so it is used only with the Go
// releases that it was tested with. Others, and the tag plaincgo, use cgo.
//
//go:linkname directCall runtime.asmcgocall
//go:noescape
func directCall(function, args unsafe.Pointer) int32
