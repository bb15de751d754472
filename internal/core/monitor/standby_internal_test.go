package monitor

import (
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/nid"
)

func TestOnlyALinkThatIsGoneAndIdleIsForgotten(t *testing.T) {
	timer := new(time.Timer)
	for name, c := range map[string]struct {
		isRemoved               bool
		pings                   linkPings
		review                  review
		keepsPings, keepsReview bool
	}{
		"its interface stays":  {keepsPings: true, keepsReview: true},
		"it is gone and idle":  {isRemoved: true},
		"a ping is due":        {isRemoved: true, pings: linkPings{timer: timer}, keepsPings: true},
		"a ping is on its way": {isRemoved: true, pings: linkPings{probe: new(probe)}, keepsPings: true},
		"a review is due":      {isRemoved: true, review: review{timer: timer}, keepsReview: true},
	} {
		remote, err := netstate.NewDirectory(1, netstate.Wiring{Policy: paths.Rules{}}, nil).Get(nid.MustParse("10.0.0.2@o2ib"))
		if err != nil {
			t.Fatal(err)
		}
		l := &netstate.Link{Local: new(netstate.Local), Remote: remote}
		l.Local.Removed.Store(c.isRemoved)
		m := Monitor{pings: map[*netstate.Link]*linkPings{l: &c.pings}, reviews: map[*netstate.Link]*review{l: &c.review}}
		m.forgetGoneLinks()
		if (m.pings[l] != nil) != c.keepsPings || (m.reviews[l] != nil) != c.keepsReview {
			t.Errorf("%s: its pings are kept: %v, and its review: %v", name, m.pings[l] != nil, m.reviews[l] != nil)
		}
	}
}
