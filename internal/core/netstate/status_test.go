package netstate

import (
	"errors"
	"strings"
	"testing"
	"time"
)

var errTest = errors.New("the test's cause")

func observe(s Status, now time.Duration, signs ...ObservationKind) Status {
	for _, sign := range signs {
		o := Observation{Kind: sign}
		switch sign { //nolint:exhaustive // the others carry nothing
		case Loss, FailedDial:
			o.Cause = errTest
		case Lag:
			o.Weight = 5
		}
		s = step(s, o, now)
	}
	return s
}

func TestEachCellOfThePhases(t *testing.T) {
	phases := map[string]Phase{
		"New": New, "Unanswered": Unanswered, "Up": Up, "Slow": Slow, "Silent": Silent, "OnTrial": OnTrial, "Lost": Lost, "Unreachable": Unreachable,
	}
	// The columns are the signs in their order. The signs after them change no phase.
	const table = `
		New          Up       .        Unanswered  .   .     .   Lost  Unreachable
		Unanswered   Up       .        .           .   .     .   Lost  Unreachable
		Up           .        .        Silent      .   Slow  .   Lost  Unreachable
		Slow         .        .        Silent      .   .     Up  Lost  Unreachable
		Silent       OnTrial  OnTrial  .           .   .     .   Lost  Unreachable
		OnTrial      .        .        Silent      Up  .     .   Lost  Unreachable
		Lost         OnTrial  .        .           .   .     .   Lost  Unreachable
		Unreachable  OnTrial  .        .           .   .     .   Lost  Unreachable`
	rows := strings.Split(strings.TrimSpace(table), "\n")
	if len(rows) != int(phaseCount) {
		t.Fatalf("the table has %d rows, want %d", len(rows), phaseCount)
	}
	for _, row := range rows {
		cells := strings.Fields(row)
		for sign := range kindCount {
			from := Status{Phase: phases[cells[0]], Since: 1}
			got := observe(from, 2, sign)
			if int(sign)+1 >= len(cells) || cells[sign+1] == "." {
				from.Flow, from.Displaced = got.Flow, got.Displaced
				if got != from {
					t.Errorf("%s, sign %d: got %+v, want no change", cells[0], sign, got)
				}
				continue
			}
			want, isLoss := phases[cells[sign+1]], sign == Loss || sign == FailedDial
			if got.Phase != want || (got.Failure != nil) != isLoss || (got.Losses == 1) != isLoss || (got.Weight == 5) != (want == Slow) {
				t.Errorf("%s, sign %d: got %+v, want %s", cells[0], sign, got, cells[sign+1])
			}
		}
	}
}

func TestEachCellOfTheFlows(t *testing.T) {
	changes := map[ObservationKind][3]Flow{
		Stall: {Stalled, Stalled, Frozen}, Freeze: {Frozen, Frozen, Frozen}, Progress: {Flowing, Flowing, Flowing}, Connect: {Flowing, Flowing, Flowing},
	}
	for phase := range phaseCount {
		for sign := range kindCount {
			for from := range Frozen + 1 {
				want := from
				if row, isChange := changes[sign]; isChange {
					want = row[from]
				}
				if got := observe(Status{Phase: phase, Flow: from}, 0, sign).Flow; got != want {
					t.Errorf("phase %d, flow %d, sign %d: got flow %d, want %d", phase, from, sign, got, want)
				}
			}
		}
	}
}

func TestEachRelapseDoublesTheWait(t *testing.T) {
	const now = time.Hour
	up := observe(Status{}, 0, Connect)
	for name, c := range map[string]struct {
		signs []ObservationKind
		want  time.Duration
	}{
		"a first loss":                   {[]ObservationKind{Loss}, 0},
		"failed dials after it":          {[]ObservationKind{Loss, FailedDial, FailedDial}, 0},
		"a silence that ends in a loss":  {[]ObservationKind{Silence, Loss}, 0},
		"a failed trial":                 {[]ObservationKind{Loss, Connect, Loss}, 2 * time.Second},
		"the trial after that":           {[]ObservationKind{Loss, Connect, Loss, Connect}, 2 * time.Second},
		"a relapse after a passed trial": {[]ObservationKind{Loss, Connect, Verified, Silence}, 2 * time.Second},
		"two relapses":                   {[]ObservationKind{Loss, Connect, Loss, Connect, Silence, Loss}, 4 * time.Second},
		"a repair":                       {[]ObservationKind{Loss, Connect, Loss, Repair}, 0},
		"a lag":                          {[]ObservationKind{Lag}, slowWait},
		"a second lag":                   {[]ObservationKind{Lag, WaitOver, Lag}, 2 * slowWait},
	} {
		if got := observe(up, now, c.signs...); got.Due()-now != c.want {
			t.Errorf("after %s the wait is %v, want %v", name, got.Due()-now, c.want)
		}
	}

	s := up
	for range 100 {
		s = observe(s, now, Loss, Connect)
	}
	if got := s.Due() - now; got != 512*time.Second {
		t.Errorf("the longest wait is %v", got)
	}
	if s = observe(observe(s, now, Verified), now+stableAfter, Loss); s.Due() != now+stableAfter {
		t.Errorf("a loss after a stableAfter has to wait until %v", s.Due())
	}
}

func TestOnlyTimeSpentUpMakesALinkStable(t *testing.T) {
	lost := observe(Status{}, 0, Connect, Loss)
	relapsed := observe(lost, time.Hour, Connect, Loss)
	if wait := relapsed.Due() - time.Hour; wait != 2*time.Second {
		t.Errorf("a relapse after an hour's outage has to wait %v, want 2s", wait)
	}
}

func TestALinkIsSuspectOnlyWhileItIsSilentOrItsDialHangs(t *testing.T) {
	for phase := range phaseCount {
		s := Status{Phase: phase}
		if want := phase == Silent || phase == Unanswered; s.Suspect() != want {
			t.Errorf("phase %d: suspect is %v, want %v", phase, s.Suspect(), want)
		}
	}
}
