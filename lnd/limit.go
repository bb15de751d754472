package lnd

import "github.com/lnetd/lnetd/nid"

// Limit describes something that peers or users share, and can use up.
type Limit struct {
	// Name is short and constant, such as peer_table.
	Name string `json:"name"`
	// Effect is a sentence for an administrator: what is full, and what happens to the excess.
	Effect string `json:"effect"`
}

// LimitRecorder is told each time that a limit is reached.
type LimitRecorder interface {
	// LimitReached names the peer that was refused or held back, if there is one.
	// It never blocks or calls back, so the caller may hold its locks.
	LimitReached(limit Limit, peer nid.NID)
}
