package metrics

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnAddressHasAllProbesUntilAnotherWantsSome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := probeSlots{limit: 8, held: map[netip.Addr]int{}}
		greedy, other := ClientOf("192.0.2.1:1"), ClientOf("192.0.2.2:1")
		fill := func(client netip.Addr, want int) {
			t.Helper()
			for slots.held[client] > 0 {
				slots.release(client)
			}
			for slots.take(client) {
			}
			if got := slots.held[client]; got != want {
				t.Errorf("%v has %d probes, want %d", client, got, want)
			}
		}
		fill(greedy, 8)
		fill(other, 0)
		fill(greedy, 4)
		time.Sleep(probeClaimTime)
		fill(greedy, 8)
	})
}
