package monitor

// SetCarrier does to an interface, counted from 0, what the host's news of its link would. down is nil if the link is up.
func (m *Monitor) SetCarrier(i int, down error) {
	m.do(func() { m.setCarrier(m.Engine.Topology().Locals[i], down) })
}

// CarrierFault says why an interface is down on a host with some addresses.
var CarrierFault = InterfaceSettings.carrierFault
