package o2ib

import (
	"context"
	"errors"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// Probe proves a peer's address, route, listener and NID without connecting. It
// asks for a life of the peer that never was, which is rejected before the peer
// looks at who is asking. So it is harmless even from the NID of another node,
// whose connections a real request would end. It closes fabric.
func Probe(ctx context.Context, fabric rdma.Fabric, config Config, to nid.NID) error {
	config = config.withDefaults()
	const neverUsed = 4 // a kernel's stamp is a time, and ours are odd
	p := &probe{ended: make(chan *conn.Failure, 1), request: wire.IBMessage{
		Version: wire.IBVersion, Type: wire.ConnReq, Limits: ownLimits(minDepth),
		Src: wire.IBEnd{NID: config.NID, Stamp: newStamp()}, Dst: wire.IBEnd{NID: to, Stamp: neverUsed},
	}}
	manager := conn.NewManager(fabric, conn.Config{})
	link, err := manager.Dial(conn.Dial{Local: config.NID.Addr(), Remote: config.address(to), Privileged: true}, p)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { link.Fail(conn.ErrTimeout) })()
	failure := <-p.ended
	if reject, ok := rejectOf(failure); !ok || reject.Reason != wire.RejectStale {
		err = explain(to, config.Port, failure)
	}
	return errors.Join(err, manager.Close())
}

type probe struct {
	request wire.IBMessage
	ended   chan *conn.Failure
}

func (p *probe) Prepare(link *conn.Conn) ([]byte, error) {
	cq, err := link.Device().NewCQ(2)
	if err != nil {
		return nil, err
	}
	link.Device().OnClose(cq.Destroy)
	_, err = link.NewQP(rdma.QPConfig{CQ: cq, Sends: 1, Receives: 1})
	return p.request.Bytes(), err
}

func (p *probe) Established(link *conn.Conn, _ []byte) {
	link.Fail(handshakeError{errors.New("the peer accepted a request that LNet always rejects")})
}

func (p *probe) Closed(_ *conn.Conn, f *conn.Failure) { p.ended <- f }

func (p *probe) Destroyed(*conn.Conn) {}
