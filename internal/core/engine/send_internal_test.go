package engine

// ReserveEveryHandle has the engine refuse new operations as if it had the most, until release is called.
func (e *Engine) ReserveEveryHandle() (release func()) {
	e.handles.Add(maxHandles)
	return func() { e.handles.Add(-maxHandles) }
}
