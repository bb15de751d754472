package cmdline

import (
	"math"
	"testing"
)

func TestValuesTakeTheirUnitsAndAmbiguousOnesAreRefused(t *testing.T) {
	const refused = -1
	for text, want := range map[string]float64{
		"11000": 11000, "1e9": 1e9, "11G": 11264, "11 GiB/s": 11264, "500m": 500, "12.5GB/s": 11920.9, "100Gb/s": 11920.9, "100gbit": 11920.9, "100Gbps": 11920.9,
		"11gb": refused, "11,5G": refused, "-1": refused, "NaN": refused, "G": refused, "": refused,
	} {
		var b Bandwidth
		if err := b.Set(text); (err != nil) != (want == refused) || (err == nil && math.Abs(float64(b)-want) > 0.1) {
			t.Errorf("the rate %q gives %v and %v, want %v", text, b, err, want)
		}
	}
	for text, want := range map[string]bool{"10": true, "10%": true, "10 %": true, "101": false, "NaN": false, "ten": false} {
		var p Percent
		if err := p.Set(text); (err == nil && p == 10) != want {
			t.Errorf("the share %q gives %v and %v", text, p, err)
		}
	}
	for text, want := range map[string]bool{"500us": true, "500 µs": true, "0.5MS": true, "500": false} {
		var l Latency
		if err := l.Set(text); (err == nil && l == 500_000) != want {
			t.Errorf("the latency %q gives %v and %v", text, l, err)
		}
	}
}
