package quota

import (
	"errors"
	"net/http"
	"os"
	"time"
)

// StallWriter cuts off a client that leaves its answer unread.
type StallWriter struct {
	http.ResponseWriter
	// Stall bounds each write, and Deadline, if set, all of them.
	Stall    time.Duration
	Deadline time.Time
	// Reached is called when the client is cut off.
	Reached func()

	cutOff bool
}

// Write implements [http.ResponseWriter].
func (w *StallWriter) Write(data []byte) (int, error) {
	if err := w.Extend(); err != nil {
		return 0, err
	}
	n, err := w.ResponseWriter.Write(data)
	w.note(err)
	return n, err
}

// FlushError is for [http.ResponseController].
func (w *StallWriter) FlushError() error {
	err := http.NewResponseController(w.ResponseWriter).Flush()
	w.note(err)
	return err
}

// Extend sets the deadline of the next write. Call it last too, since the server writes the end of the answer.
func (w *StallWriter) Extend() error {
	deadline := time.Now().Add(w.Stall)
	if !w.Deadline.IsZero() && w.Deadline.Before(deadline) {
		deadline = w.Deadline
	}
	err := http.NewResponseController(w.ResponseWriter).SetWriteDeadline(deadline)
	if errors.Is(err, http.ErrNotSupported) { // there is no socket
		return nil
	}
	return err
}

func (w *StallWriter) note(err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) && !w.cutOff {
		w.cutOff = true
		w.Reached()
	}
}
