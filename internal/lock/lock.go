//go:build !lockstat

// Package lock has the mutex of everything that traffic needs. Under the build
// tag lockstat it records its use, which is how 'make scaling' sees sharing.
package lock

import "sync"

// Mutex is a [sync.Mutex].
type Mutex = sync.Mutex
