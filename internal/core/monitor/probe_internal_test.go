package monitor

import (
	"regexp"
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/nid"
)

func TestTheAdviceOnLargePacketsGivesTheMTUIfTheHostHasTheAddress(t *testing.T) {
	for id, ending := range map[string]string{"127.0.0.1@tcp": `between them; that of lo is [1-9]\d+$`, "203.0.113.77@tcp": `between them$`} {
		if advice := mtuAdvice(&netstate.Local{NID: nid.MustParse(id)}); !regexp.MustCompile(ending).MatchString(advice) {
			t.Errorf("for %s: got %q, want it to match %q", id, advice, ending)
		}
	}
}
