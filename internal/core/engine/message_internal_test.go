package engine

import "github.com/lnetd/lnetd/lnd"

// The clock calls these steps under no lock, so the driver may finish a message just before any of them.

func (m *message) asMessage() *message { return m }

func messageOf(m *lnd.Message) *message {
	return m.Owner.(interface{ asMessage() *message }).asMessage()
}

// ExpireMessage is the clock's call for a message whose deadline has passed.
func ExpireMessage(m *lnd.Message) { messageOf(m).self.Expire() }

// CutOffMessage is the last step of that call for a message that is overdue.
func CutOffMessage(m *lnd.Message) { messageOf(m).cutOff() }

// UnparkMessage is the last step of that call for an arrival whose delay is over.
func UnparkMessage(m *lnd.Message) { messageOf(m).self.(*inbound).unpark() }
