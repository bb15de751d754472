package nid_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/nid"
)

func TestTextForms(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1@o2ib3": "192.0.2.1@o2ib3", "192.0.2.1": "192.0.2.1@tcp", "192.0.2.1@tcp0": "192.0.2.1@tcp", "0@lo": "0@lo",
		"2001:db8::1@tcp1": "2001:db8::1@tcp1", "0x10@kfi2": "16@kfi2", "7@gni": "7@gni", "10.0.0.1@efa": "10.0.0.1@efa",
	} {
		if n, err := nid.Parse(text); err != nil || n.String() != want {
			t.Errorf("%s gave %v, %v", text, n, err)
		}
	}
	for _, bad := range []string{"", "@tcp", "1.2.3@tcp", "256.0.0.1@tcp", "1.2.3.4@ib", "1.2.3.4@tcp65536", "1@lo", "0@lo1", "::1@o2ib", "fe80::1%eth0@tcp", "1.2.3.4@tcp@tcp"} {
		if n, err := nid.Parse(bad); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", bad)) {
			t.Errorf("%q gave %v, %v", bad, n, err)
		}
	}
}

func TestWireForms(t *testing.T) {
	n := nid.MustParse("192.168.1.2@tcp1")
	large := n.Large()
	if n.Short() != 0x00020001C0A80102 || hex.EncodeToString(large[:]) != "00020001c0a80102"+strings.Repeat("00", 12) || nid.Loopback().Short() != 0x0009000000000000 {
		t.Errorf("%v is %#x and %x", n, n.Short(), large)
	}
	if nid.FromShort(^uint64(0)).IsValid() {
		t.Error("the wildcard counts as valid")
	}
}

func TestRanges(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.[1-2].[2-6/4]@o2ib":    "[10.0.1.2@o2ib 10.0.1.6@o2ib 10.0.2.2@o2ib 10.0.2.6@o2ib]",
		"10.0.0.[1,3],10.0.0.9@tcp1": "[10.0.0.1@tcp 10.0.0.3@tcp 10.0.0.9@tcp1]",
		"2001:db8::/127@tcp":         "[2001:db8::@tcp 2001:db8::1@tcp]",
		"[4-5]@kfi":                  "[4@kfi 5@kfi]",
	} {
		ranges, err := nid.ParseRanges(text)
		var all []nid.NID
		for _, r := range ranges {
			nids, _ := r.Expand()
			all = append(all, nids...)
			if r.Contains(nid.MustParse("10.0.1.3@o2ib")) {
				t.Errorf("%v holds too much", r)
			}
		}
		if fmt.Sprint(all) != want {
			t.Errorf("%s gave %v, %v", text, all, err)
		}
	}
	for _, bad := range []string{"", "10.0.0.[5-1]", "10.0.0.[1-5/0]", "10.0.[1-2]", "10.0.0.[1-256]", "10.0.0.[1"} {
		if _, err := nid.ParseRanges(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
	for _, huge := range []string{"*@tcp", "10.*.*.*@tcp", "::/0@tcp"} {
		ranges, _ := nid.ParseRanges(huge)
		if _, err := ranges[0].Expand(); err == nil {
			t.Errorf("%s was expanded", huge)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"192.0.2.1@o2ib3", "2001:db8::1", "10.0.[1-4].[2-10/2]@o2ib", "10.0.0.0/30@tcp 0x7@gni", "*@tcp"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if n, err := nid.Parse(text); err == nil {
			if again, err := nid.FromLarge(n.Large()); err != nil || again != n || nid.MustParse(n.String()) != n {
				t.Errorf("%v does not survive a round trip", n)
			}
		}
		ranges, _ := nid.ParseRanges(text)
		for _, r := range ranges {
			if nids, _ := r.Expand(); len(nids) > 0 && !r.Contains(nids[len(nids)/2]) {
				t.Errorf("%v lists %v and does not hold it", r, nids[len(nids)/2])
			}
		}
	})
}

func TestPatterns(t *testing.T) {
	for text, want := range map[string]bool{"o2ib1": true, "o2ib": false, "10.0.0.[1-4]@o2ib1": true, "10.0.0.5@o2ib1 *@tcp": false, "": false} {
		var p nid.Pattern
		if err := p.UnmarshalText([]byte(text)); err != nil || p.Contains(nid.MustParse("10.0.0.2@o2ib1")) != want || p.String() != text {
			t.Errorf("%q: %v, %v", text, p, err)
		}
	}
	if _, err := nid.ParsePattern("o2bi"); err == nil {
		t.Error("a misspelt net was taken")
	}
}

func TestBytesBeyondAnAddressDoNotTellNIDsApart(t *testing.T) {
	want := nid.MustParse("192.0.2.1@tcp3")
	large := want.Large()
	large[8], large[19] = 1, 1
	if got, err := nid.FromLarge(large); err != nil || got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if got := nid.FromShort(want.Short() | 1<<60); got != want {
		t.Errorf("got %v from the short form, want %v", got, want)
	}
}
