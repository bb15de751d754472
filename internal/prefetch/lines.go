//go:build amd64 || arm64

package prefetch

// lines asks for size bytes at addr. No address can fault.
func lines(addr, size uintptr)
