package netstate_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestHealthStaysInItsRangeAndIsFullOnlyAtTheTop(t *testing.T) {
	var h netstate.Health
	for _, step := range []struct{ points, want int }{{0, 1000}, {1, 1000}, {-1, 999}, {-2000, 0}, {100, 100}, {2000, 1000}} {
		h.Add(step.points)
		testnet.Want(t, fmt.Sprint("the value after ", step.points), h.Value(), step.want)
		testnet.Want(t, fmt.Sprint("full at ", step.want), h.IsFull(), step.want == netstate.MaxHealth)
	}
}

func TestNoChangeOfHealthIsLostToAnotherAtTheSameTime(t *testing.T) {
	var h netstate.Health
	h.Set(500)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 20000 {
				h.Add(-1)
				h.Add(1)
			}
		})
	}
	all.Wait()
	testnet.Want(t, "the value", h.Value(), 500)
}
