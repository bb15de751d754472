package netstate

import "sync"

// Users is the set of user processes (see wire.UserPID) that are connected from one NID. It is safe for concurrent use.
type Users struct {
	mu   sync.Mutex
	pids map[uint32]bool
}

// Add records a process, and reports whether the set was empty.
func (u *Users) Add(pid uint32) (isFirst bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	isFirst = len(u.pids) == 0
	if isFirst {
		u.pids = map[uint32]bool{}
	}
	u.pids[pid] = true
	return isFirst
}

// Remove forgets a process.
func (u *Users) Remove(pid uint32) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.pids, pid)
}

// Any reports whether a process is connected.
func (u *Users) Any() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.pids) > 0
}
