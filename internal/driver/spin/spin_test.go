package spin

import "testing"

func never() bool  { return false }
func always() bool { return true }

func TestOneCoreNeverPolls(t *testing.T) {
	cores := newCores(3)
	first, second, third := Poller{Cores: cores}, Poller{Cores: cores}, Poller{Cores: cores}
	if !first.Begin() || !second.Begin() || third.Begin() {
		t.Fatal("want two of three goroutines to poll on three cores")
	}
	if first.Until(never) || !third.Begin() {
		t.Error("want the third to get the core of one that has found nothing")
	}
	if alone := (Poller{Cores: newCores(1)}); alone.Begin() {
		t.Error("a goroutine polls on the only core")
	}
}

func TestSparseTrafficIsSeldomPolledFor(t *testing.T) {
	p, polls := Poller{Cores: newCores(2)}, 0
	for range 10 * maxBackoff {
		if p.Begin() {
			polls++
			p.Until(never)
		}
	}
	if polls < 10 || polls > 20 {
		t.Errorf("%d of %d waits polled, want 10 to 20", polls, 10*maxBackoff)
	}
	for p.skips > 0 {
		p.Begin()
	}
	for i := range 100 {
		if !p.Begin() || !p.Until(always) {
			t.Fatalf("wait %d slept, want all to poll once traffic flows", i)
		}
	}
}

func TestNodesShareOneLimit(t *testing.T) {
	if first, second := CoresIf(true), CoresIf(true); first != second {
		t.Error("two nodes have a limit each, and so may poll on every core")
	}
	if CoresIf(false) != nil {
		t.Error("a node that does not want to poll has cores for it")
	}
}
