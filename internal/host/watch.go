package host

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/base/sched"
)

// RetryPeriod is how soon a look at the interfaces is repeated if it has failed, or if changes cannot be heard of.
const RetryPeriod = 250 * time.Millisecond

// subscription is the part of a netlink socket that brings news of changes.
type subscription interface {
	Receive() ([]netlink.Message, error)
	SetReadDeadline(time.Time) error
	Close() error
}

func subscribe() (subscription, error) {
	return netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
}

// Watch calls look at the start and after each change to a link or an address, until stop is called. It misses
// no change for good: a look that fails is repeated, and while netlink fails there is a look each [RetryPeriod].
func Watch(look func() error) (stop func()) { return watch(subscribe, look) }

func watch(subscribe func() (subscription, error), look func() error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			if socket, err := subscribe(); err == nil {
				follow(ctx, socket, look)
			} else {
				_ = look() // the next round repeats it in any case
			}
			_ = sched.Sleep(ctx, RetryPeriod)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// follow looks after each piece of news, until the socket fails or ctx ends. It closes the socket.
func follow(ctx context.Context, socket subscription, look func() error) {
	closeSocket := func() { _ = socket.Close() } // nothing was written
	defer closeSocket()
	defer context.AfterFunc(ctx, closeSocket)()
	for {
		var retryAt time.Time
		if look() != nil {
			retryAt = time.Now().Add(RetryPeriod)
		}
		if socket.SetReadDeadline(retryAt) != nil {
			return
		}
		_, err := socket.Receive()
		overran := errors.Is(err, unix.ENOBUFS) // which only means many changes
		if err != nil && !overran && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}
