package check

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/service/sender"
	"github.com/lnetd/lnetd/lnd"
)

// bulkSize is above any link's MTU, and small enough to test many peers at once.
const bulkSize = 128 << 10

var errBorrowed = &lnd.ConnError{
	Fault: FaultNotTested, Err: errors.New("another node on this host has the source NID"),
	Advice: "give this host another address, and name it with --source",
}

var errNoSelftest = &lnd.ConnError{
	Fault: FaultNotTested, Err: errors.New("the peer answers a ping, but no selftest request"),
	Advice: "run 'modprobe lnet_selftest' or 'lnetd serve --selftest' there",
}

// join has a peer's selftest service join a session. The service takes only one, which all its NIDs share.
func (r *run) join(ctx context.Context, caller *selftest.Caller, t *test) error {
	to, primary := t.peer.nid, t.peer.nid
	if len(t.nids) > 0 {
		primary = t.nids[0]
	}
	return once(r, r.joins, primary, func() error {
		deadline, _ := r.ctx.Deadline()
		session := caller.NewTrial(deadline.Sub(r.began))
		r.locked(func() { r.sessions = append(r.sessions, session) })
		err := session.Join(ctx, to)
		if errors.Is(err, lnet.ErrTimeout) {
			session.Abandon(to)
			return errNoSelftest
		}
		if err == nil {
			err = session.Expect(ctx, to, bulkSize, max(len(t.nids), 1))
		}
		if err != nil {
			return &lnd.ConnError{Fault: FaultNotTested, Err: err, Advice: "try again when its selftest is free"}
		}
		return nil
	})
}

func (r *run) bulk(s sender.Sender, t *test) error {
	to := t.peer.nid
	ctx, cancel := r.mostOfTheTime() // the rest is for a connection that is stuck to be cut, and the session removed
	defer cancel()
	caller := selftest.NewRoutedCaller(s.Node, s.From, s.Gateway)
	if s.Gateway.IsValid() {
		err := caller.Greet(ctx, to)
		switch {
		case errors.Is(err, selftest.ErrUnanswered):
			return noWayBack(lnd.Stage(StageBulk), err, s.From)
		case errors.Is(err, lnet.ErrTimeout):
			return errNoSelftest
		case err != nil:
			return err
		}
	}
	if err := r.join(ctx, caller, t); err != nil {
		return err
	}
	for _, way := range []string{"to", "from"} {
		if err := caller.Transfer(ctx, to, bulkSize, way == "to"); err != nil {
			return t.explainTransfer(err, way)
		}
	}
	return nil
}

func (t *test) explainTransfer(err error, way string) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, lnet.ErrCanceled) {
		err = errNoAnswer
	} else if failure, ok := errors.AsType[*lnd.ConnError](err); ok {
		err = failure.Err
	}
	e := &lnd.ConnError{Err: fmt.Errorf("small messages pass, but %d KiB %s the peer did not: %w", bulkSize>>10, way, err)}
	switch {
	case errors.Is(err, selftest.ErrCorrupt):
		e.Advice = "check the adapters' error counters, firmware and checksum offloads"
	case errors.Is(err, syscall.ENOMEM):
		e.Advice = "raise the peer's limit on locked memory"
	default:
		return t.largeLost(e.Err)
	}
	return e
}
