package bench

import (
	"fmt"

	"github.com/lnetd/lnetd/nid"
)

// failuresToBlame is with how many working partners a node must fail before it is left out.
const failuresToBlame = 2

// record finds, in the course of one case, the nodes with which nothing works.
type record struct {
	worked     map[nid.NID]bool
	failedWith map[nid.NID]map[nid.NID]bool
}

func newRecord() *record {
	return &record{worked: map[nid.NID]bool{}, failedWith: map[nid.NID]map[nid.NID]bool{}}
}

func (c *record) add(r *Result) {
	for _, p := range []pair{{r.From, r.To}, {r.To, r.From}} {
		if !r.Failed() {
			c.worked[p.from] = true
			continue
		}
		if c.failedWith[p.from] == nil {
			c.failedWith[p.from] = map[nid.NID]bool{}
		}
		c.failedWith[p.from][p.to] = true
	}
}

func (c *record) hasFailed(n nid.NID) bool {
	working := 0
	for partner := range c.failedWith[n] {
		if c.worked[partner] {
			working++
		}
	}
	return !c.worked[n] && working >= failuresToBlame
}

// failure returns nil unless a node of the pair has failed.
func (c *record) failure(p pair, op Op) error {
	for _, n := range []nid.NID{p.from, p.to} {
		if c.hasFailed(n) {
			return fmt.Errorf("%s, so this pair was left out", describeFailure(n, op))
		}
	}
	return nil
}

// describeFailure is for a node that the console can reach, since any other counts as lost.
func describeFailure(n nid.NID, op Op) string {
	cause := "it answers small messages and moves no data, most likely for an MTU that differs from the switch's or its peers'"
	if op == Ping {
		cause = "it answers this console and none of its peers, most likely for a missing route or a firewall"
	}
	return fmt.Sprintf("the node %v failed with every peer: %s", n, cause)
}
