package o2ib

import (
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
)

const (
	keepAlivePeriod = 50 * time.Second // a whole period without a send makes a NOOP due
	relistenPeriod  = 250 * time.Millisecond
	addressSettles  = 250 * time.Millisecond // the kernel gives a device its addresses a moment after an interface has them
	drainTime       = 250 * time.Millisecond
	drainPoll       = time.Millisecond
)

// choreAfter runs chore on the driver's own goroutine after a delay, unless the driver has closed by then.
func (d *driver) choreAfter(delay time.Duration, chore func()) sched.Timer {
	return d.world.AfterFunc(delay, func() {
		d.chores.Post(func() {
			if !d.choresEnded {
				chore()
			}
		})
	})
}

func (d *driver) scheduleKeepAlives() {
	d.keepAliveTimer = d.choreAfter(keepAlivePeriod, func() {
		d.scheduleKeepAlives()
		for _, c := range d.connections() {
			c.keepAlive()
		}
	})
}

// LinkChanged tells the driver that the host's interfaces have changed. down is nil if its own link is up.
//
// On a link that is up, the driver follows its address to whichever device has it now. On one that is down,
// it closes Soft-RoCE's connections that have sends outstanding, since those can hang with no error.
func (d *driver) LinkChanged(down error) {
	if down == nil {
		d.chores.Post(d.checkAddressSoon)
		return
	}
	for _, c := range d.connections() {
		if c.mayHangOnLinkLoss() {
			c.link.Fail(down)
		}
	}
}

// checkAddressSoon makes one check for all the news that comes within addressSettles, and another if there was more than one piece.
func (d *driver) checkAddressSoon() {
	d.checkAgain = d.addressTimer != nil
	if d.choresEnded || d.checkAgain {
		return
	}
	d.addressTimer = d.choreAfter(addressSettles, func() {
		d.addressTimer = nil
		d.endpoint.manager.CheckAddresses()
		if d.checkAgain {
			d.checkAddressSoon()
		}
	})
}

// takeDown takes the interface down until it can listen again, as when its device is back.
func (d *driver) takeDown(cause error) {
	d.chores.Post(func() {
		isDown := d.relistenTimer != nil
		if d.choresEnded || isDown {
			return
		}
		d.host.LinkChanged(cause)
		d.relistenTimer = d.choreAfter(relistenPeriod, d.relisten)
	})
}

func (d *driver) relisten() {
	if d.endpoint.listen(&d.config) != nil {
		d.relistenTimer = d.choreAfter(relistenPeriod, d.relisten)
		return
	}
	d.relistenTimer = nil
	d.host.LinkChanged(nil)
}

func (d *driver) endChores() {
	sched.Block(d.world, func() {
		d.chores.Post(func() {
			d.choresEnded = true
			for _, timer := range []sched.Timer{d.keepAliveTimer, d.relistenTimer, d.addressTimer} {
				if timer != nil {
					timer.Stop()
				}
			}
		})
		d.chores.Close()
	})
}

// awaitDrained gives the messages that were reported as sent a moment to arrive.
func (d *driver) awaitDrained() {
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

func sleep(w sched.World, duration time.Duration) {
	elapsed := make(chan struct{})
	w.AfterFunc(duration, func() { close(elapsed) })
	<-elapsed
}
