package o2ib

import (
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/world"
)

const (
	keepAlivePeriod = 50 * time.Second // a whole period without a send makes a NOOP due
	relistenPeriod  = 250 * time.Millisecond
	drainTime       = 250 * time.Millisecond
	drainPoll       = time.Millisecond
)

// choreAfter runs chore on the driver's own goroutine after a delay, unless the driver has closed by then.
func (d *Driver) choreAfter(delay time.Duration, chore func()) world.Timer {
	return d.world.AfterFunc(delay, func() {
		d.chores.Post(func() {
			if !d.choresEnded {
				chore()
			}
		})
	})
}

func (d *Driver) scheduleKeepAlives() {
	d.keepAliveTimer = d.choreAfter(keepAlivePeriod, func() {
		d.scheduleKeepAlives()
		for _, c := range d.connections() {
			c.keepAlive()
		}
	})
}

// LinkLost tells the driver that its link has gone down. On Soft-RoCE it closes the connections
// that have sends outstanding, since those can hang with no error. On other devices it does nothing.
func (d *Driver) LinkLost(cause error) {
	for _, c := range d.connections() {
		if c.mayHangOnLinkLoss() {
			c.link.Fail(cause)
		}
	}
}

// takeDown takes the interface down until it can listen again, as when its device is back.
func (d *Driver) takeDown(cause error) {
	d.chores.Post(func() {
		isDown := d.relistenTimer != nil
		if d.choresEnded || isDown {
			return
		}
		d.host.LinkChanged(cause)
		d.relistenTimer = d.choreAfter(relistenPeriod, d.relisten)
	})
}

func (d *Driver) relisten() {
	if d.listen() != nil {
		d.relistenTimer = d.choreAfter(relistenPeriod, d.relisten)
		return
	}
	d.relistenTimer = nil
	d.host.LinkChanged(nil)
}

func (d *Driver) endChores() {
	turn := world.NewTurn(d.world)
	d.chores.Post(func() {
		d.choresEnded = true
		for _, timer := range []world.Timer{d.keepAliveTimer, d.relistenTimer} {
			if timer != nil {
				timer.Stop()
			}
		}
	})
	d.chores.Close()
	turn.Wait()
}

// awaitDrained gives the messages that were reported as sent a moment to arrive.
func (d *Driver) awaitDrained() {
	deadline := d.world.Now().Add(drainTime)
	busy := d.connections()
	for {
		busy = slices.DeleteFunc(busy, (*connection).isDrained)
		if len(busy) == 0 || !d.world.Now().Before(deadline) {
			return
		}
		sleep(d.world, drainPoll)
	}
}

func sleep(w world.World, duration time.Duration) {
	elapsed := make(chan struct{})
	w.AfterFunc(duration, func() { close(elapsed) })
	<-elapsed
}
