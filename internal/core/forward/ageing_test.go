package forward

import (
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
)

func TestAnIdlePoolKeepsItsMemoryIfADeviceKnowsThat(t *testing.T) {
	r := newRouter(t, 1, 1, 1)
	r.pass(1, 100)
	r.register(t, r.pass(1, wire.MTU).data)
	for _, now := range []time.Duration{0, time.Hour} {
		if err := r.pools.Age(now); err != nil {
			t.Fatal(err)
		}
	}
	r.wantBytes(t, 1, 0)
	r.wantBytes(t, 2, wire.MTU)
}
