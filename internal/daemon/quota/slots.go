// Package quota shares a server's connections and request slots among its clients, so that one cannot take them all.
package quota

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// noticeableWait is how long a request must wait for a slot before the limit counts as reached.
const noticeableWait = time.Second

// Size is how many of something all clients may have together, and one of them.
type Size struct{ Limit, Share int }

// Slots bounds the requests in progress. Clients are told apart by a key.
//
// A request takes one of its client's share first, and then queues for a slot. So however many
// requests a client makes, no more than its share are ever ahead of another client's.
type Slots[K comparable] struct {
	share   int
	all     *semaphore.Weighted
	reached func()

	mu      sync.Mutex
	clients map[K]*share
}

type share struct {
	slots    *semaphore.Weighted
	requests int // that hold a slot or wait for one
}

// NewSlots returns slots that call reached when a request has waited noticeably.
func NewSlots[K comparable](size Size, reached func()) *Slots[K] {
	return &Slots[K]{share: size.Share, all: semaphore.NewWeighted(int64(size.Limit)), reached: reached, clients: map[K]*share{}}
}

// Acquire waits for a slot until ctx ends.
func (s *Slots[K]) Acquire(ctx context.Context, client K) (release func(), err error) {
	defer time.AfterFunc(noticeableWait, s.reached).Stop()
	own := s.enter(client)
	if err := own.slots.Acquire(ctx, 1); err != nil {
		s.leave(client)
		return nil, err
	}
	leave := func() {
		own.slots.Release(1)
		s.leave(client)
	}
	if err := s.all.Acquire(ctx, 1); err != nil {
		leave()
		return nil, err
	}
	return func() {
		s.all.Release(1)
		leave()
	}, nil
}

func (s *Slots[K]) enter(client K) *share {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.clients[client]
	if own == nil {
		own = &share{slots: semaphore.NewWeighted(int64(s.share))}
		s.clients[client] = own
	}
	own.requests++
	return own
}

func (s *Slots[K]) leave(client K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.clients[client]
	own.requests--
	if own.requests == 0 {
		delete(s.clients, client)
	}
}
