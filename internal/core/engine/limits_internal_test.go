package engine

// LeaveExcessAnswers stands in for other peers whose answers take all the node's room but count.
func (e *Engine) LeaveExcessAnswers(count int) {
	e.excessAnswers.Store(int32(maxExcessAnswers - count))
}
