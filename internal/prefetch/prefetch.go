// Package prefetch asks the CPU for memory that is about to be used. With thousands of busy peers
// their state is out of the cache, and lines that are asked for together cost about one miss.
package prefetch

import "unsafe"

// Object asks for all of *p, which need not be locked, and may be nil.
func Object[T any](p *T) { lines(uintptr(unsafe.Pointer(p)), unsafe.Sizeof(*p)) }

// Range asks for size bytes at an address, which need not be valid.
func Range(addr uint64, size int) { lines(uintptr(addr), uintptr(size)) }
