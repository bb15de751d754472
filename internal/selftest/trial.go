package selftest

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// trialName keeps a trial and a bench from one NID from taking each other's session for a leftover.
const trialName = "lnetd-check"

// NewTrial returns a session for single transfers, which takes no node from another console.
func (c *Caller) NewTrial(timeout time.Duration) *Session {
	s := c.NewSession(timeout, false)
	s.name = trialName
	return s
}

func trialBRW(direction wire.Direction, size int) wire.BRW {
	return wire.BRW{Direction: direction, Length: uint32(size), Check: wire.CheckFull}
}

// Expect readies a member for [Caller.Transfer] from up to the given number of callers at once.
func (s *Session) Expect(ctx context.Context, node nid.NID, size, callers int) error {
	return s.AddServer(ctx, node, &Work{Service: wire.ServiceBRW, BRW: trialBRW(wire.Write, size), Concurrency: 1}, callers)
}

// Transfer moves size bytes to a server, or else from it, and has the receiver verify them.
func (c *Caller) Transfer(ctx context.Context, server nid.NID, size int, toServer bool) error {
	request := wire.Selftest{Service: wire.ServiceBRW, Features: wire.FeatureBulkBytes, BRW: trialBRW(wire.Read, size), Seed: rand.Uint64()}
	bulk := make([]byte, size)
	if toServer {
		request.BRW.Direction = wire.Write
		fillStock(bulk)
	}
	reply, err := c.do(ctx, server, &request, bulk)
	switch {
	case errors.Is(err, syscall.EBADMSG):
		return ErrCorrupt
	case err != nil || toServer:
		return err
	}
	return patternOf(&request).verify(bulk, reply.Order)
}
