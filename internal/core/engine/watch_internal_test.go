package engine

type divertedMonitor struct {
	Monitor
	take func(Notice)
}

func (m divertedMonitor) Notify(n Notice) { m.take(n) }

// DivertNotices gives an idle engine's notices to a test, in place of the monitor.
func (e *Engine) DivertNotices(take func(Notice)) {
	e.config.Monitor = divertedMonitor{e.config.Monitor, take}
}
