package mgs

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"time"

	lnet "github.com/lnetd/lnetd"
)

// Service is one of Lustre's. An MDS or OSS runs for as long as the node has a target of its kind mounted.
type Service uint8

// The services.
const (
	MGS Service = iota
	MDS
	OSS
)

var services = [...]struct {
	name                       string
	requestPortal, replyPortal uint32
	flavour                    uint32
	// padding makes a request larger than a jumbo frame, if the service takes so much.
	padding int
}{
	MGS: {"MGS", 26, 25, fromMGC, 6 << 10},
	MDS: {"MDS", 12, 10, 0, 12 << 10},
	OSS: {"OSS", 28, 4, 0, 12 << 10},
}

func (s Service) String() string { return services[s].name }

// LargeSize is about that of the request that [Client.GreetLarge] sends.
func (s Service) LargeSize() int { return services[s].padding }

// Service returns the one that a target needs.
func (t Target) Service() Service {
	if strings.Contains(t.Name[max(len(t.Name)-len("-MDT0000"), 0):], "-MDT") {
		return MDS
	}
	return OSS
}

const (
	// overtakings is how many requests a later ping must overtake, unacknowledged, before the service counts as absent.
	overtakings = 2
	// ackTime is how much later than a ping's reply an acknowledgement may come, on another connection.
	ackTime = 100 * time.Millisecond
)

// Greet finds out whether the service answers. It leaves nothing on the server, not even if the reply is lost.
// LNet acknowledges a request that a service has taken, and drops any other in silence. A ping that is sent later shows which it was.
func (c *Client) Greet(ctx context.Context) error {
	x := c.newExchange()
	defer x.close()
	for missed := 0; !x.acknowledged.Load(); missed++ {
		if ctx.Err() != nil { // the wait for an acknowledgement was cut short
			return ErrNoEvidence
		}
		if missed == overtakings {
			return ErrNoServer
		}
		if err := x.send(c.request(opPing)); err != nil {
			return err
		}
		if _, err := c.Node.Ping(ctx, c.To, lnet.PingOptions{Source: c.From, Gateway: c.Gateway}); err != nil {
			return errors.Join(ErrNoEvidence, err)
		}
		if _, ended, err := x.await(ctx, ackTime); ended {
			return greeted(err)
		}
	}
	_, err := x.repeat(ctx, opPing)
	return greeted(err)
}

// GreetLarge follows a greeting that has passed. It fails with [ErrLargeLost] if a request of several packets does not arrive.
func (c *Client) GreetLarge(ctx context.Context) error {
	x := c.newExchange()
	defer x.close()
	if err := x.send(c.request(opPing, make([]byte, c.Service.LargeSize()))); err != nil {
		return err
	}
	_, ended, err := x.await(ctx, time.Hour)
	switch {
	case x.acknowledged.Load(), ended && greeted(err) == nil:
		return nil
	case ended || x.hasWaited():
		return ErrLargeLost
	}
	return ErrNoEvidence
}

// greeted takes any refusal for an answer. Before a connect, it should be ENOTCONN.
func greeted(err error) error {
	if _, isRefusal := err.(syscall.Errno); isRefusal { //nolint:errorlint // a wrapped one is the network's
		return nil
	}
	return err
}
