package peers_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

func n(i int) nid.NID { return nid.MustParse(fmt.Sprint(i, "@gni")) }

func list(numbers ...int) (nids []nid.NID) {
	for _, i := range numbers {
		nids = append(nids, n(i))
	}
	return nids
}

func newTable() *peers.Table[int] {
	nothing := func(*peers.NI[int]) {}
	return peers.NewTable(peers.Hooks[int]{Added: nothing, Retired: nothing})
}

func expect(t *testing.T, table *peers.Table[int], want string) {
	t.Helper()
	var all []string
	for p := range table.All() {
		text := ""
		for _, ni := range p.NIs {
			if text += strings.TrimSuffix(ni.NID.String(), "@gni"); table.Find(ni.NID) != ni || ni.Peer() != p {
				t.Errorf("%v is not indexed", ni.NID)
			}
		}
		all = append(all, text)
	}
	if slices.Sort(all); strings.Join(all, " ") != want {
		t.Errorf("the peers are %q, want %q", all, want)
	}
}

func TestDiscoveryMergesAndSplits(t *testing.T) {
	table := newTable()
	second, _ := table.Get(n(2))
	second.State = 42
	table.Learn(n(3), list(3), true)
	table.Learn(n(2), list(1, 2, 3), true)
	expect(t, table, "123")
	if table.Find(n(2)).State != 42 || !table.Same(n(1), n(3)) || table.Same(n(1), n(4)) {
		t.Error("the merge lost state or identity")
	}
	table.Learn(n(2), list(4, 2), true) // it restarted with other NIDs
	expect(t, table, "42")
	table.Learn(n(2), list(4, 2), false) // and then with discovery off
	expect(t, table, "2")
	table.Learn(n(5), list(2, 6), true) // one that does not list itself claims nothing
	expect(t, table, "2 5")
}

func TestConfiguredPeersChangeOnlyByHand(t *testing.T) {
	table := newTable()
	if err := table.Add(n(1), list(2, 3), true); err != nil {
		t.Fatal(err)
	}
	table.Learn(n(1), list(1, 9), true)
	table.Learn(n(5), list(5, 2), true)
	for name, err := range map[string]error{
		"another's NID":    table.Add(n(6), list(7, 2), true),
		"loopback":         table.Add(n(6), []nid.NID{nid.Loopback()}, true),
		"two without MR":   table.Add(n(6), list(7), false),
		"unknown peer":     table.Delete(n(8), nil),
		"not the primary":  table.Delete(n(2), nil),
		"a foreign NID":    table.Delete(n(1), list(2, 5)),
		"only the primary": table.Delete(n(1), list(1)),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	expect(t, table, "123 5")
	if err := table.Delete(n(1), list(2)); err != nil {
		t.Fatal(err)
	}
	expect(t, table, "13 5")
	if err := table.Delete(n(1), nil); err != nil {
		t.Fatal(err)
	}
	expect(t, table, "5")
}

func TestAPeerOutlivesTheNIDThatItBeganWith(t *testing.T) {
	table := newTable()
	table.Learn(n(1), list(1), true)
	if err := table.Add(n(1), list(2, 3), true); err != nil {
		t.Fatal(err)
	}
	if err := table.Configure([]peers.Spec{{Primary: n(2), Others: list(3)}}); err != nil {
		t.Fatal(err)
	}
	expect(t, table, "23")
	for range 2 {
		table.Learn(n(4), list(4), true)
		expect(t, table, "23 4")
	}
	table.Learn(n(4), list(4, 5), true)
	table.Learn(n(5), list(5), true)
	expect(t, table, "23 5")
	if !table.Find(n(5)).Peer().MultiRail {
		t.Error("a peer with one NID lost Multi-Rail")
	}
}

func TestTheTableAgreesWithAMap(t *testing.T) {
	for _, span := range []int{4, 60, 2000} { // small tables wrap around often
		table, model := newTable(), map[int]*peers.NI[int]{}
		random := rand.New(rand.NewPCG(1, 0))
		for range 50_000 {
			i := 1 + random.IntN(span)
			if table.Find(n(i)) != model[i] {
				t.Fatalf("%v is %v, want %v", n(i), table.Find(n(i)), model[i])
			}
			if model[i] == nil {
				model[i], _ = table.Get(n(i))
			} else if delete(model, i); table.Delete(n(i), nil) != nil {
				t.Fatalf("cannot delete %v", n(i))
			}
		}
		if got := len(slices.Collect(table.All())); got != len(model) {
			t.Errorf("%d peers, want %d", got, len(model))
		}
	}
}

func TestTwoNIDsAreOfOneNodeInEitherOrderAlsoAfterADeletion(t *testing.T) {
	table := newTable()
	table.Learn(n(1), list(1, 2), true)
	if err := table.Delete(n(1), list(2)); err != nil {
		t.Fatal(err)
	}
	for pair, want := range map[[2]int]bool{{1, 2}: true, {2, 1}: true, {9, 9}: true, {1, 9}: false, {9, 2}: false} {
		if got := table.Same(n(pair[0]), n(pair[1])); got != want {
			t.Errorf("%v: got %v, want %v", pair, got, want)
		}
	}
}

func TestAKnownNIDIsFoundWhileTheTableIsLocked(t *testing.T) {
	table := newTable()
	known, _ := table.Get(n(1))
	table.WithLock(func() {
		got, _ := table.Get(n(1))
		named, _ := table.GetUnverified(n(1), nil)
		if got != known || named != known {
			t.Errorf("got %p and %p, want %p", got, named, known)
		}
	})
}

func TestAWalkOverThePeersCanEndEarly(t *testing.T) {
	table := newTable()
	table.Learn(n(1), nil, false)
	table.Learn(n(2), nil, false)
	seen := 0
	table.All()(func(*peers.Peer[int]) bool {
		seen++
		return false
	})
	if seen != 1 {
		t.Errorf("saw %d peers, want 1", seen)
	}
}
