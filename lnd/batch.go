package lnd

// Batch is one goroutine's work between two waits. Drivers leave it their writes, so that messages
// go out together and no other goroutine has to wake for them. The zero value is empty.
type Batch struct {
	// OfCaller says that the goroutine is a program's, which may hold locks that its handlers need.
	OfCaller bool

	flushers []Flusher
}

// Flusher is a connection that has left a write to a [Batch].
type Flusher interface {
	// Flush sends what it can without waiting, and may give messages back to their owners.
	Flush(*Batch)
}

// Add leaves a write to the batch.
func (b *Batch) Add(f Flusher) { b.flushers = append(b.flushers, f) }

// Flush makes the writes. The batch's goroutine calls it before it waits, and holds no lock of the node or a driver.
func (b *Batch) Flush() {
	for i := 0; i < len(b.flushers); i++ { // a flush may add more
		b.flushers[i].Flush(b)
		b.flushers[i] = nil
	}
	b.flushers = b.flushers[:0]
}
