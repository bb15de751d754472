package engine

import "github.com/lnetd/lnetd/lnd"

// TransitOfMessage identifies the state that a router keeps for a message that it forwards.
func TransitOfMessage(m *lnd.Message) any { return messageOf(m).transit }
