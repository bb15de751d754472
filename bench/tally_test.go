package bench

import (
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/service/selftest"
)

// A stock server that has restarted keeps the credits of requests that come before its test.
func TestAServerIsHeldBackAfterAnyLostRPC(t *testing.T) {
	for err, isTrusted := range map[error]bool{lnet.ErrCanceled: false, lnet.ErrTimeout: false, selftest.ErrCorrupt: true} {
		tally := newTally(1, 1)
		tally.observe(selftest.Outcome{Err: err})
		if tally.isTrusted(0) != isTrusted {
			t.Errorf("after %v, want the server's trust to be %v", err, isTrusted)
		}
	}
}
