package portals

// Space is the arithmetic of a memory descriptor: where an operation lands, and how many more may.
type Space struct {
	Length       int
	MaxSize      int // room offered to each operation; 0 is all that is left
	Threshold    int // operations left; 0 is unlimited
	RemoteOffset bool
	Truncate     bool

	next  int
	spent bool
}

// Exhausted reports whether the space takes no more operations.
func (s *Space) Exhausted() bool { return s.spent || s.MaxSize > 0 && s.Length-s.next < s.MaxSize }

// Take places an operation. If it does not fit, nothing changes, and the message is to be dropped.
func (s *Space) Take(remoteOffset, wanted uint32) (offset, length int, ok bool) {
	offset = s.next
	if s.RemoteOffset {
		if uint64(remoteOffset) > uint64(s.Length) {
			return 0, 0, false
		}
		offset = int(remoteOffset)
	}
	length = s.Length - offset
	if s.MaxSize > 0 {
		length = min(length, s.MaxSize)
	}
	if uint64(wanted) <= uint64(length) {
		length = int(wanted)
	} else if !s.Truncate {
		return 0, 0, false
	}
	if !s.RemoteOffset {
		s.next += length
	}
	if s.Threshold > 0 {
		s.Threshold--
		s.spent = s.Threshold == 0
	}
	return offset, length, true
}
