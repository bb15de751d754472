package engine

// A request's handle is opaque to a stock node, which only echoes it. So lnetd nodes tell each other
// more through a mark in the high half of its instance. A kernel's instance is a time, whose top bit is clear.

import (
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
)

const (
	refusalMark   = 0xe7ac76e7 // see refusal.go
	relianceMarks = 0xe7ac7700 // plus a [netstate.Reliance]
)

func marked(h wire.Handle, mark uint32) wire.Handle {
	h.Instance = uint64(mark)<<32 | uint64(uint32(h.Instance))
	return h
}

func isMarked(h wire.Handle) bool { return h.Instance>>63 == 1 }

func markOf(h wire.Handle) uint32 { return uint32(h.Instance >> 32) }

func relianceOf(h wire.Handle) netstate.Reliance {
	if r := netstate.Reliance(markOf(h) - relianceMarks); r <= netstate.OnlyRoute {
		return r
	}
	return netstate.Unstated
}
