package recall_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/recall"
	"github.com/lnetd/lnetd/lnd"
)

type driver struct {
	mus    [2]lock.Mutex
	queues [2]recall.Queue[*lnd.Message]
	tags   []int // of the recalled messages
}

func newDriver() *driver {
	d := new(driver)
	for i := range d.queues {
		d.queues[i].Init(d, &d.mus[i], func(_ *lnd.Message, tag int) { d.tags = append(d.tags, tag) })
	}
	return d
}

func (d *driver) Recall(m *lnd.Message) bool { return recall.Take(d, m) }

func TestOnlyAQueuedMessageIsRecalledAndOnlyByItsDriver(t *testing.T) {
	d, m := newDriver(), make([]lnd.Message, 4)
	for i := range 3 {
		d.queues[0].Push(&m[i], i)
	}
	d.queues[0].Pop()
	got := []bool{d.Recall(&m[0]), newDriver().Recall(&m[1]), d.Recall(&m[1]), d.Recall(&m[1]), d.Recall(&m[3])}
	if want := []bool{false, false, true, false, false}; !slices.Equal(got, want) {
		t.Errorf("recalling a sent, a foreign, a queued, a recalled and an unused message gave %v, want %v", got, want)
	}
	if left := d.queues[0].Drain(); !slices.Equal(left, []*lnd.Message{&m[2]}) || !slices.Equal(d.tags, []int{1}) {
		t.Errorf("%d messages are left and the tags %v were recalled, want the third left and tag 1", len(left), d.tags)
	}
	for i := range m {
		if *m[i].DriverSlot() != (recall.Slot[*lnd.Message]{}) {
			t.Errorf("message %d has a used slot, want it zero", i)
		}
	}
}

func TestAMessageThatMovesBetweenQueuesIsNeverMissed(t *testing.T) {
	d, m := newDriver(), new(lnd.Message)
	for range 5000 {
		d.queues[0].Push(m, 0)
		var mover sync.WaitGroup
		mover.Go(func() {
			d.mus[0].Lock()
			defer d.mus[0].Unlock()
			d.mus[1].Lock()
			defer d.mus[1].Unlock()
			if head := d.queues[0].Head(); head != nil {
				d.queues[1].Push(head, 0)
			}
		})
		recalled := d.Recall(m)
		mover.Wait()
		if left := d.queues[0].Len() + d.queues[1].Len(); !recalled || left != 0 {
			t.Fatalf("Recall gave %v and left %d queued, want true and 0", recalled, left)
		}
	}
}
