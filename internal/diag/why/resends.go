package why

import "maps"

const (
	// vainTries is how often one read or write must fail, with a reconnect before each further try, to show more than a path that comes and goes.
	vainTries = 3
	// maxResends bounds the reads and writes that a story follows.
	maxResends = 16
)

// resends follows the reads and writes that have failed, by their number, which a request keeps when it is sent again.
type resends map[uint64]resend

type resend struct {
	tries       int
	reconnected bool // since the last of them
}

func (r resends) add(c *clue) {
	if c.sign == restored || c.sign == reconnecting {
		for xid, known := range r {
			r[xid] = resend{known.tries, true}
		}
	}
	if known, isKnown := r[c.xid]; c.xid != 0 && (known.reconnected || (!isKnown && len(r) < maxResends)) {
		r[c.xid] = resend{tries: known.tries + 1}
	}
}

// absorbResends adds up a host's own stories. Another host's log tells of the same tries.
func (s *story) absorbResends(other *story) {
	for xid, theirs := range other.resends {
		ours, isKnown := s.resends[xid]
		switch {
		case ours.reconnected && maps.Equal(s.hosts, other.hosts):
			s.resends[xid] = resend{ours.tries + theirs.tries, theirs.reconnected}
		case isKnown || len(s.resends) < maxResends || theirs.tries >= vainTries:
			s.resends[xid] = resend{max(ours.tries, theirs.tries), theirs.reconnected}
		}
	}
}

// resendsInVain reports that LNet has failed to carry one read or write each time, although the reconnects between the tries worked.
func (s *story) resendsInVain() bool {
	for _, r := range s.resends {
		if r.tries >= vainTries {
			return s.hasFailedMessages()
		}
	}
	return false
}

func resentKeys(s *story) (keys []key) {
	for xid := range s.resends {
		keys = append(keys, key{subject: s.subject, xid: xid})
	}
	return keys
}
