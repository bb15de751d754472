//go:build cgo && !go1.27 && !plaincgo

package rdma

import "unsafe"

const hasDirectCalls = true

// directCall runs a C function on the system stack, as cgo does, but without
// telling the scheduler. Telling it wakes the runtime's monitor thread after
// every idle moment. The function must not sleep, since nothing can preempt it.
//
// With plain cgo, the lab's o2ib ping rows of 'make compare' lose 33% with 1 in
// flight (189/s to 127/s) and 26% with 8 (684/s to 509/s), in emulated guests.
//
// This is the runtime's own entry point, so it is used only with the Go
// releases that it was tested with. Others, and the tag plaincgo, use cgo.
//
//go:linkname directCall runtime.asmcgocall
//go:noescape
func directCall(function, args unsafe.Pointer) int32
