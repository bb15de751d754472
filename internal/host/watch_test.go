package host

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// scriptedSocket returns from Receive what is sent to news.
type scriptedSocket struct {
	news     chan error
	deadline <-chan time.Time
	closed   chan struct{}
	once     sync.Once
}

func (s *scriptedSocket) Receive() ([]netlink.Message, error) {
	select {
	case err := <-s.news:
		return nil, err
	case <-s.deadline:
		return nil, os.ErrDeadlineExceeded
	case <-s.closed:
		return nil, os.ErrClosed
	}
}

func (s *scriptedSocket) SetReadDeadline(at time.Time) error {
	s.deadline = nil
	if !at.IsZero() {
		s.deadline = time.After(time.Until(at))
	}
	return nil
}

func (s *scriptedSocket) Close() error {
	s.once.Do(func() { close(s.closed) })
	return nil
}

func TestAChangeWithoutDescriptorsIsSeenLater(t *testing.T) {
	for name, read := range map[string]error{"the look fails": nil, "the socket overruns": unix.ENOBUFS, "the read fails": unix.ENOMEM} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var exhausted atomic.Bool
				var looks atomic.Int32
				news := make(chan error)
				stop := watch(func() (subscription, error) {
					if exhausted.Load() {
						return nil, unix.EMFILE
					}
					return &scriptedSocket{news: news, closed: make(chan struct{})}, nil
				}, func() error {
					if exhausted.Load() {
						return unix.EMFILE
					}
					looks.Add(1)
					return nil
				})
				synctest.Wait()
				exhausted.Store(true)
				news <- read
				time.Sleep(time.Minute + time.Millisecond)
				exhausted.Store(false)
				time.Sleep(time.Minute)
				news <- nil
				synctest.Wait()
				stop()
				if looks.Load() != 3 {
					t.Errorf("%d looks, want one at the start, one when descriptors are back, and one for the next change", looks.Load())
				}
			})
		})
	}
}

func TestAFailedLookIsRepeatedOnARealSocket(t *testing.T) {
	socket, err := subscribe()
	if err != nil {
		t.Fatal(err)
	}
	var subscriptions, looks int
	repeated := make(chan struct{})
	stop := watch(func() (subscription, error) {
		subscriptions++
		return socket, nil
	}, func() error {
		looks++
		if looks == 2 {
			close(repeated)
		}
		return unix.EMFILE
	})
	<-repeated
	stop()
	if subscriptions != 1 {
		t.Errorf("%d subscriptions, want the first to last", subscriptions)
	}
}
