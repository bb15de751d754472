package forward

import (
	"testing"
	"time"
)

func TestASenderIsHeldBackOnlyByAMessageWhoseCreditOthersWaitFor(t *testing.T) {
	for name, c := range map[string]struct {
		isFreed bool
		further int
		want    time.Duration
	}{
		"another message waits":      {false, 1, time.Hour},
		"none waits":                 {false, 0, 0},
		"its credit is back already": {true, 2, 0},
	} {
		r := newRouter(t, 1, 8, 8)
		stalled := r.begin(1, 0)
		if c.isFreed {
			stalled.claim.ReturnSenderCredit()
		}
		for range c.further {
			r.begin(1, 0)
		}
		stalled.claim.NoteHeldBack(time.Hour)
		if got := r.credits.HeldBack.Time(); got != c.want {
			t.Errorf("%s: the sender was held back at %v, want %v", name, got, c.want)
		}
	}
}

func TestOnlyAMessageThatHoldsABufferReturnsItsSendersCreditEarly(t *testing.T) {
	r := newRouter(t, 8, 1, 8)
	ended := r.pass(1, 0)
	holding, waiting := r.begin(1, 0), r.begin(1, 0)
	ended.claim.ReturnSenderCredit()
	r.wantSenderCredits(t, "after one that has ended", 6)
	waiting.claim.ReturnSenderCredit()
	r.wantSenderCredits(t, "after one that waits", 6)
	holding.claim.ReturnSenderCredit()
	r.wantSenderCredits(t, "after one that holds a buffer", 7)
}

func TestARefusalThatComesAfterItsMessageHasEndedOnlyGivesItsCreditBack(t *testing.T) {
	r := newRouter(t, 8, 0, 8)
	m := r.begin(1, 0)
	r.credits.Toward[0].Dismiss() // as Refuse does first
	m.claim.Release()
	m.claim.refuse()
	if m.refused {
		t.Error("the message was told, although it has ended")
	}
	r.wantSenderCredits(t, "afterwards", 8)
}
