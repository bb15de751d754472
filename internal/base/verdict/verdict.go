// Package verdict is how check and doctor conclude. A command plans its claims, each claim ends as
// proven, failed or unknown, and [Sum] gives the one value that all its outputs and its exit status show.
package verdict

import (
	"fmt"
	"slices"
	"time"
)

// Verdict is what is known of a claim.
type Verdict uint8

// The verdicts. The zero value is Unknown, so nothing passes without evidence.
const (
	Unknown Verdict = iota
	Pass
	Fail
)

// MinSilence is how long an answer must have been awaited before its absence is evidence.
const MinSilence = 800 * time.Millisecond

var names = []string{Unknown: "unknown", Pass: "pass", Fail: "fail"}

func (v Verdict) String() string { return names[v] }

// MarshalText implements [encoding.TextMarshaler].
func (v Verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (v *Verdict) UnmarshalText(text []byte) error {
	i := slices.Index(names, string(text))
	if i < 0 {
		return fmt.Errorf("%q is no verdict: write pass, fail or unknown", text)
	}
	*v = Verdict(i)
	return nil
}

// Sum is Fail if any claim has failed, or else Unknown if any is unknown or there is none, or else Pass.
func Sum(claims ...Verdict) Verdict {
	switch {
	case slices.Contains(claims, Fail):
		return Fail
	case slices.Contains(claims, Unknown), len(claims) == 0:
		return Unknown
	}
	return Pass
}
