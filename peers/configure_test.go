package peers

import (
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/lnetd/lnetd/nid"
)

func nthNIDs(numbers ...int) (nids []nid.NID) {
	for _, i := range numbers {
		nids = append(nids, nthNID(i))
	}
	return nids
}

func TestConfigureLeavesExactlyTheSpecs(t *testing.T) {
	d := idleTable()
	d.Learn(nthNID(1), nthNIDs(1, 2), true)
	for _, specs := range [][]Spec{
		{{Primary: nthNID(1), Others: nthNIDs(2)}},
		{{Primary: nthNID(1), Others: nthNIDs(2, 3)}},
		{{Primary: nthNID(1)}, {Primary: nthNID(3)}},
		{{Primary: nthNID(1), NonMultiRail: true}, {Primary: nthNID(3)}},
	} {
		before := d.Find(nthNID(1))
		if err := d.Configure(specs); err != nil || !reflect.DeepEqual(d.Specs(), specs) || d.Find(nthNID(1)) != before {
			t.Errorf("got %v and %v, want %v with the first entry kept", d.Specs(), err, specs)
		}
		p := before.Peer()
		if err := d.Configure(specs); err != nil || before.Peer() != p {
			t.Errorf("the same specs replaced a peer: %v", err)
		}
	}
}

func TestConfigureRetiresOnlyTheNIDsThatItDrops(t *testing.T) {
	var retired []nid.NID
	d := NewTable(Hooks[int]{Added: func(*NI[int]) {}, Retired: func(ni *NI[int]) { retired = append(retired, ni.NID) }})
	err := errors.Join(d.Configure([]Spec{{Primary: nthNID(1), Others: nthNIDs(2, 3)}}), d.Configure([]Spec{{Primary: nthNID(1), Others: nthNIDs(3)}}))
	if err != nil || !slices.Equal(retired, nthNIDs(2)) {
		t.Errorf("retired %v, with the error %v; want only the second", retired, err)
	}
}

func TestWhatAPeerMayBeGivenByHand(t *testing.T) {
	d := idleTable()
	d.Learn(nthNID(1), nthNIDs(1, 2), true)
	if err := errors.Join(d.Add(nthNID(1), nthNIDs(3), true), d.Add(nthNID(1), nthNIDs(3, 4, 4), true)); err != nil || !slices.Equal(d.NIDsOf(nthNID(4)), nthNIDs(1, 2, 3, 4)) {
		t.Errorf("got %v and %v, want the NIDs added once each", d.NIDsOf(nthNID(4)), err)
	}
	var many []nid.NID
	for i := range MaxNIDsPerPeer {
		many = append(many, nthNID(100+i))
	}
	for name, err := range map[string]error{
		"no NID":       d.Add(nthNID(5), []nid.NID{{}}, true),
		"too many":     d.Add(nthNID(5), many, true),
		"a peer twice": CheckSpecs([]Spec{{Primary: nthNID(5)}, {Primary: nthNID(5)}}),
	} {
		if err == nil {
			t.Errorf("%s is accepted, want an error", name)
		}
	}
	d.Learn(many[0], append(many, nthNID(6)), true)
	if got := len(d.NIDsOf(many[0])); got != 1 {
		t.Errorf("a peer that advertises too many NIDs has %d, want 1", got)
	}
	if err := errors.Join(d.Add(nthNID(7), nil, true), d.Delete(nthNID(7), nthNIDs(7))); err != nil {
		t.Errorf("deleting a peer's only NID: %v", err)
	}
}

// withRoomFor returns a table that counts as full but for some NIDs, and knows the first NID.
func withRoomFor(nids int) *Table[int] {
	d := idleTable()
	d.Learn(nthNID(1), nil, false)
	d.count = maxNIDs - nids
	return d
}

func TestAFullTableTakesNoFurtherNID(t *testing.T) {
	d := withRoomFor(0)
	_, err := d.Get(nthNID(2))
	for name, err := range map[string]error{"Get": err, "Add": d.Add(nthNID(2), nil, true), "Configure": d.Configure([]Spec{{Primary: nthNID(2)}})} {
		if !errors.Is(err, ErrFull) {
			t.Errorf("%s: got %v, want ErrFull", name, err)
		}
	}
	d.Learn(nthNID(2), nthNIDs(2), true)
	d.Learn(nthNID(1), nthNIDs(1, 2), true)
	if d.Find(nthNID(2)) != nil || d.FitsAdvertised(nthNIDs(2)) || !d.FitsAdvertised(nthNIDs(1)) {
		t.Error("want room only for the NID that is known")
	}
	if _, err := d.GetUnverified(nthNID(1), nil); errors.Join(err, d.Configure([]Spec{{Primary: nthNID(1)}})) != nil {
		t.Error("want a known NID found and configured")
	}
	if _, err := withRoomFor(1).GetUnverified(nthNID(2), nil); !errors.Is(err, ErrFull) {
		t.Errorf("a NID that is only named, in a table that is nearly full: got %v, want ErrFull", err)
	}
}

func TestACrowdedTableSoonForgetsAllButTheNeeded(t *testing.T) {
	d := withRoomFor(1)
	d.Learn(nthNID(2), nil, false)
	needed := func(ni *NI[int]) bool { return ni.NID == nthNID(2) }
	for i, wantLeft := range []int{2, 1} {
		d.Expire(time.Hour+time.Duration(i)*shortAge, needed)
		if got := len(d.Sorted()); got != wantLeft {
			t.Errorf("after look %d there are %d peers, want %d", i+1, got, wantLeft)
		}
	}
	if err := d.Delete(nthNID(2), nil); err != nil {
		t.Fatal(err)
	}
	d.Age(needed)
	d.Age(needed)
	if d.Entry(nthNID(1)) != nil || d.Entry(nthNID(2)) == nil || d.Entry(nthNID(2)).Primary() != nthNID(2) {
		t.Error("want only the needed entry kept, as its own primary")
	}
}

func TestARetiredNIDThatIsBackInUseIsNotDropped(t *testing.T) {
	d := idleTable()
	d.Learn(nthNID(1), nil, false)
	if err := d.Delete(nthNID(1), nil); err != nil {
		t.Fatal(err)
	}
	d.Age(never)
	d.Learn(nthNID(1), nil, false)
	d.Age(never)
	if d.Find(nthNID(1)) == nil {
		t.Error("the NID is gone, want it kept")
	}
}

func TestAPeerByHandTakesItsNIDsFromDiscoveredPeers(t *testing.T) {
	d := idleTable()
	d.Learn(nthNID(1), nthNIDs(1, 2, 3), true)
	if err := d.Add(nthNID(4), nthNIDs(2), true); err != nil {
		t.Fatal(err)
	}
	for of, want := range map[int][]nid.NID{1: nthNIDs(1, 3), 2: nthNIDs(4, 2)} {
		if got := d.NIDsOf(nthNID(of)); !slices.Equal(got, want) {
			t.Errorf("the node of %v has %v, want %v", nthNID(of), got, want)
		}
	}
}

func TestAPeerMayHaveExactlyTheMostNIDs(t *testing.T) {
	var most []nid.NID
	for i := range MaxNIDsPerPeer {
		most = append(most, nthNID(1+i))
	}
	byHand, discovered := idleTable(), idleTable()
	if err := byHand.Add(most[0], most[1:], true); err != nil {
		t.Error(err)
	}
	if byHand.Add(most[0], nthNIDs(1000), true) == nil {
		t.Error("one more is accepted, want an error")
	}
	discovered.Learn(most[0], most, true)
	if got := len(discovered.NIDsOf(most[0])); got != MaxNIDsPerPeer {
		t.Errorf("a discovered peer has %d NIDs, want %d", got, MaxNIDsPerPeer)
	}
}

func TestTheTableCanBeFilledToItsLastNID(t *testing.T) {
	for name, add := range map[string]func(*Table[int]) error{
		"Add":       func(d *Table[int]) error { return d.Add(nthNID(2), nthNIDs(3), true) },
		"Configure": func(d *Table[int]) error { return d.Configure([]Spec{{Primary: nthNID(2), Others: nthNIDs(3)}}) },
	} {
		if err := add(withRoomFor(2)); err != nil {
			t.Errorf("%s with just enough room: %v", name, err)
		}
		if err := add(withRoomFor(1)); !errors.Is(err, ErrFull) {
			t.Errorf("%s with too little: got %v, want ErrFull", name, err)
		}
	}
	d := withRoomFor(2)
	d.Learn(nthNID(1), nthNIDs(1, 2), true)
	if !d.Same(nthNID(1), nthNID(2)) {
		t.Error("a discovered peer that fits has lost a NID")
	}
}

func TestANIDThatMovesToAnotherPeerTakesNoMoreRoom(t *testing.T) {
	d := withRoomFor(1)
	if err := d.Add(nthNID(1), nil, true); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Get(nthNID(2)); err != nil {
		t.Errorf("the last place is gone: %v", err)
	}
}

// Peers that connect while Configure runs can overfill the table.
func TestAnOverfullTableTakesAConfigurationWithoutNewNIDs(t *testing.T) {
	if err := withRoomFor(-1).Configure([]Spec{{Primary: nthNID(1)}}); err != nil {
		t.Error(err)
	}
}

func TestADeletedNIDKeepsItsNodeAlsoIfItReturnsAndIsDeletedAlone(t *testing.T) {
	d := idleTable()
	deleteSecondNID(t, d)
	ni, err := d.Get(nthNID(2))
	if err := errors.Join(err, d.Delete(nthNID(2), nil)); err != nil {
		t.Fatal(err)
	}
	if got := ni.Primary(); got != nthNID(1) {
		t.Errorf("its node is %v, want %v", got, nthNID(1))
	}
}

func TestAPeerThatIsDeletedWhileConfigureDropsItIsRetiredOnce(t *testing.T) {
	d, retired := idleTable(), 0
	d.hooks.Retired = func(*NI[int]) { retired++ }
	d.Learn(nthNID(1), nil, false)
	seen := d.peerOf(nthNID(1))
	if err := d.Delete(nthNID(1), nil); err != nil {
		t.Fatal(err)
	}
	d.deleteUnwanted(seen, nil)
	if retired != 1 {
		t.Errorf("it is retired %d times, want once", retired)
	}
}
