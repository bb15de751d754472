package pinned

import "slices"

// AllocPooled is Alloc for a pool that may be larger than what the process can pin. The region's
// registrations last only until [Regions.Unpin] needs the room, so whoever uses one holds the region meanwhile.
func (s *Regions) AllocPooled(size int) (*Region, error) { return s.alloc(size, true) }

// Pooled reports whether the region is from [Regions.AllocPooled].
func (r *Region) Pooled() bool { return r.pooled }

// Hold keeps the region's registrations until [Region.Release]. It comes before [Region.Register].
func (r *Region) Hold() { r.holders.Add(1) }

// Release ends a Hold.
func (r *Region) Release() { r.holders.Add(-1) }

// Unpin ends the registrations of one pooled region that nobody holds, and reports whether there was one.
func (s *Regions) Unpin() (found bool, err error) {
	// The lock keeps the devices open: see Forget.
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.list() {
		if ended := r.takeIdleRegistrations(); len(ended) > 0 {
			s.hasUnpinned.Store(true)
			return true, deregister(ended)
		}
	}
	return false, nil
}

// HasUnpinned reports whether [Regions.Unpin] has ever had to make room.
func (s *Regions) HasUnpinned() bool { return s.hasUnpinned.Load() }

func (r *Region) takeIdleRegistrations() []registration {
	if !r.pooled || r.holders.Load() > 0 || len(r.registered()) == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A holder that has seen the list came before the swap, and so shows in the count after it.
	list := r.registrations.Swap(nil)
	if list == nil || r.holders.Load() > 0 {
		r.registrations.Store(list)
		return nil
	}
	return *list
}

// Pause asks the users of pooled regions to begin no transfer until resume is called, so
// that something else finds room to pin. It returns nil if the set has no pooled region.
func (s *Regions) Pause() (resume func()) {
	if !slices.ContainsFunc(s.list(), (*Region).Pooled) {
		return nil
	}
	s.pauses.Add(1)
	return func() { s.pauses.Add(-1) }
}

// Paused reports whether a [Regions.Pause] is in force.
func (s *Regions) Paused() bool { return s.pauses.Load() > 0 }
