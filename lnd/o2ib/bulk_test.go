package o2ib

import (
	"testing"
	"time"
)

func TestOneSmallWriteDoesNotHoldTheWindowOfAFastLinkDown(t *testing.T) {
	const perMiB = 21 * time.Microsecond // 400 Gb/s
	var w bulkWindow
	w.waiting.Push(new(transfer))
	complete := func(bytes int, took time.Duration) {
		w.posts.Push(time.Time{})
		w.completed(bytes, time.Time{}.Add(took))
	}
	complete(bulkBytes, 3*time.Microsecond)
	for range 1000 {
		complete(1<<20, perMiB*time.Duration((leastWindow+w.extra)>>20))
	}
	if queue := perMiB * time.Duration((leastWindow+w.extra)>>20); queue < harmlessQueue || queue > 2*harmlessQueue {
		t.Errorf("the window holds %v of the link's time, want %v to twice that", queue, harmlessQueue)
	}
}
