package plain_test

import (
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/base/plain"
)

func TestNothingActsOnATerminal(t *testing.T) {
	const text = "né\x1b[31m\r\n\u009b\u202e\tend"
	if got, want := plain.Line(text), `né\u001b[31m\u000d\u000a\u009b\u202e\u0009end`; got != want {
		t.Errorf("Line gives %s, want %s", got, want)
	}
	if got, want := plain.Lines(text), `né\u001b[31m\u000d`+"\n"+`\u009b\u202e`+"\tend"; got != want {
		t.Errorf("Lines gives %s, want %s", got, want)
	}
}

func TestByteOrderMarksAndLineEndings(t *testing.T) {
	for _, content := range []string{"aé\r", "\ufeffaé\r\n", "\xff\xfea\x00\xe9\x00\n\x00", "\xfe\xff\x00a\x00\xe9\x00\n"} {
		if got := plain.Decode([]byte(content)); got != "aé\n" {
			t.Errorf("%q is read as %q", content, got)
		}
	}
}

func TestAbridgeCountsWhatItLeavesOutAndSparesTheList(t *testing.T) {
	items := []string{"a", "b", "c"}
	for most, want := range map[int]string{1: "a, and 2 more", 2: "a, b, and 1 more", 3: "a, b, c"} {
		if got := strings.Join(plain.Abridge(items, most), ", "); got != want || strings.Join(items, "") != "abc" {
			t.Errorf("at most %d: got %q and left %q, want %q and the list unchanged", most, got, items, want)
		}
	}
}
