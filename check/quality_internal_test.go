package check

import "testing"

func TestASlowPeerIsNoLoss(t *testing.T) {
	for sum, want := range map[traffic]bool{
		{segments: 70}: false, {segments: 70, retransmits: 1, needless: 1}: false,
		{segments: 70, retransmits: 1}: false, {segments: 70, retransmits: 2}: true, {segments: 70, retransmits: 6, needless: 6}: true,
		{segments: 70, retransmits: 3, needless: 3}: false, {segments: 70, retransmits: 1, needless: 1, latePings: 3}: false,
		{segments: 70, retransmits: 2, needless: 2, latePings: 2}: true,
	} {
		if sum.losesPackets() != want {
			t.Errorf("%+v: want a loss to be %v", sum, want)
		}
	}
}
