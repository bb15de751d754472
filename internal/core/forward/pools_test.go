package forward

import (
	"testing"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/rdma"
)

// willingDevice registers any memory.
type willingDevice struct{ rdma.Device }

func (willingDevice) Register([]byte, rdma.Access) (rdma.MR, error) { return rdma.MR{}, nil }
func (willingDevice) Deregister(rdma.MR) error                      { return nil }

func (r *router) register(t *testing.T, buffer []byte) {
	t.Helper()
	if _, err := r.regions.Find(buffer).Register(willingDevice{}, 0); err != nil {
		t.Fatal(err)
	}
}

func TestOneSenderUsesOneBufferAgainAndAgain(t *testing.T) {
	r := newRouter(t, 1, 1, 8)
	for range 3 {
		r.pass(1, wire.MTU)
	}
	r.wantBytes(t, 2, wire.MTU)
}

func TestSendersShareBuffersOncePinnedMemoryHasBeenShort(t *testing.T) {
	r := newRouter(t, 1, 1, 8)
	r.register(t, r.pass(1, wire.MTU).data)
	if found, err := r.regions.Unpin(); !found || err != nil {
		t.Fatal(found, err)
	}
	if !r.pass(2, wire.MTU).stale {
		t.Error("want the second sender to get the first one's buffer, marked as stale")
	}
	r.wantBytes(t, 2, wire.MTU)
}

func TestSmallBuffersUseUpOneRegionBeforeTheNextIsMapped(t *testing.T) {
	const limit, region = 2 * smallPerRegion, smallPerRegion * smallBufferSize
	r, distinct := newRouter(t, limit, limit, limit), map[*byte]bool{}
	for i := range limit {
		m := r.begin(1, 1)
		t.Cleanup(func() { m.claim.Release() })
		distinct[&m.data[0]] = true
		r.wantBytes(t, 1, (1+i/smallPerRegion)*region)
	}
	if len(distinct) != limit {
		t.Errorf("%d messages have %d buffers, want one each", limit, len(distinct))
	}
}
