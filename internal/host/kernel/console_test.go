package kernel

import (
	"testing"
	"unsafe"
)

// The figures are those of Lustre's headers on a 64-bit machine. The interop suite gives the real orders.
func TestTheConsolesArgumentsAreLaidOutAsTheKernelReadsThem(t *testing.T) {
	for name, c := range map[string][2]uintptr{
		"request": {unsafe.Sizeof(consoleArgument{}), 128}, "its operation": {unsafe.Offsetof(consoleArgument{}.operation), 36},
		"summary": {unsafe.Sizeof(summary{}), 64}, "a reply's payload": {unsafe.Offsetof(nodeReply{}.payload), 92},
		"session": {unsafe.Sizeof(sessionArgument{}), 40}, "nodes": {unsafe.Sizeof(nodesArgument{}), 48}, "debug": {unsafe.Sizeof(debugArgument{}), 56},
		"stat": {unsafe.Sizeof(statArgument{}), 48}, "batch": {unsafe.Sizeof(batchArgument{}), 32}, "query": {unsafe.Sizeof(queryArgument{}), 40},
		"test": {unsafe.Sizeof(testArgument{}), 104},
	} {
		if c[0] != c[1] {
			t.Errorf("%s: got %d bytes, want %d", name, c[0], c[1])
		}
	}
}
