package monitor

// Access is embedded in lnet.Node. Through it this module's services reach the node's monitor,
// to have their own limits logged and listed. Programs that use the library see no method for that.
type Access struct{ m *Monitor }

// Access returns the value that the monitor's node embeds.
func (m *Monitor) Access() Access { return Access{m} }

func (a Access) monitorOf() *Monitor { return a.m }

// Of returns the monitor of an lnet.Node.
func Of(node interface{ monitorOf() *Monitor }) *Monitor { return node.monitorOf() }
