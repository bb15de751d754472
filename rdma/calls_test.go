//go:build cgo

package rdma

import (
	"testing"
	"unsafe"
)

// A shard polls into an array that is a field of a struct with pointers, which cgo's own check can refuse.
func TestBothWaysOfCallingTakeAListInsideAnyStruct(t *testing.T) {
	owner := &struct {
		other *int
		list  [3]byte
	}{new(int), [3]byte{1, 2, 42}}
	keepOnHeap = unsafe.Pointer(&owner.list)
	args := quickArgs{list: keepOnHeap, n: 3}
	if usual, plain := quick(lastByte, args), viaCgo(lastByte, args); usual != 42 || plain != 42 {
		t.Errorf("this build's call gave %d and plain cgo %d, want 42 from both", usual, plain)
	}
}

var keepOnHeap unsafe.Pointer
