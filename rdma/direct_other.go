//go:build cgo && (go1.27 || plaincgo)

package rdma

import "unsafe"

const hasDirectCalls = false

func directCall(_, _ unsafe.Pointer) int32 { panic("rdma: no direct calls in this build") }
