package kernel

// A request to the kernel cannot be interrupted. It holds a thread until it returns, also after its caller has given up.

import (
	"context"
	"sync"
	"time"
)

// patience is how long the kernel gets for a request that waits for no network.
const patience = 2 * time.Second

// overdue remembers the requests whose callers have given up, so that more of the same kind do not pile up behind them.
type overdue struct {
	latest sync.Map // by kind, a channel that is closed when the latest such request returns
}

// find returns nil unless a request of that kind is overdue.
func (o *overdue) find(kind string) chan struct{} {
	entry, _ := o.latest.Load(kind)
	returned, _ := entry.(chan struct{})
	return returned
}

// await waits for a request until ctx ends. The request then goes on, and is overdue until it returns.
func await[T any](ctx context.Context, o *overdue, kind string, request func() (T, error)) (T, error) {
	var result, none T
	var err error
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		result, err = request()
	}()
	select {
	case <-returned:
		return result, err
	case <-ctx.Done():
	}
	o.latest.Store(kind, returned)
	go func() {
		<-returned
		o.latest.CompareAndDelete(kind, returned)
	}()
	return none, context.Cause(ctx)
}

// awaitBriefly is for a request that waits for no network. It fails at once while one of its kind is overdue,
// so a wedged LNet costs one wait and one thread.
func awaitBriefly[T any](o *overdue, kind string, request func() (T, error)) (none T, err error) {
	if o.find(kind) != nil {
		return none, ErrWedged
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), patience, ErrWedged)
	defer cancel()
	return await(ctx, o, kind, request)
}
