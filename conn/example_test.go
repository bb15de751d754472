package conn_test

import (
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/rdma"
)

// echo is one end of a connection. The client sends its greeting, and the server sends back what it gets.
type echo struct {
	greeting string
	answer   chan string

	region *pinned.Region
	mr     rdma.MR
	cq     rdma.CQ
	qp     rdma.QP
}

func (e *echo) Prepare(c *conn.Conn) (_ []byte, err error) {
	device := c.Device().Device
	if e.region, err = pinned.NewRegion(4096); err != nil {
		return nil, err
	}
	c.Device().OnClose(e.region.Free)
	if e.mr, err = e.region.Register(device, rdma.LocalWrite); err != nil {
		return nil, err
	}
	if e.cq, err = device.NewCQ(2, 0); err != nil {
		return nil, err
	}
	c.Device().OnClose(e.cq.Destroy)
	return nil, nil
}

func (e *echo) Build(c *conn.Conn) (err error) {
	if e.qp, err = c.NewQP(rdma.QPConfig{CQ: e.cq, Sends: 1, Receives: 1}); err != nil {
		return err
	}
	return e.qp.PostRecv([]rdma.RecvWR{{Addr: rdma.Addr(e.region.Bytes()), Length: 4096, LKey: e.mr.LKey}})
}

func (e *echo) send(length int) error {
	return e.qp.PostSend([]rdma.SendWR{{Op: rdma.OpSend, Addr: rdma.Addr(e.region.Bytes()), Length: uint32(length), LKey: e.mr.LKey}})
}

func (e *echo) Established(c *conn.Conn, _ []byte) {
	c.Ref() // keeps the queue pair alive for the goroutine, whatever happens to the connection
	go func() {
		defer c.Unref()
		if err := e.serve(c.Active()); err != nil {
			c.Fail(err)
		}
	}()
}

func (e *echo) serve(client bool) (err error) {
	if client {
		err = e.send(copy(e.region.Bytes(), e.greeting))
	}
	var received [1]rdma.Completion // a connection that fails flushes its receive, which ends the wait
	watchErr := e.cq.Watch(func() bool {
		n := 0
		if err == nil {
			n, err = e.cq.Poll(received[:])
		}
		return n == 0 && err == nil
	})
	switch {
	case err != nil || watchErr != nil:
		return errors.Join(err, watchErr)
	case received[0].Status != 0:
		return received[0].Status
	case client:
		e.answer <- string(e.region.Bytes()[:received[0].Length])
		return nil
	}
	return e.send(int(received[0].Length))
}

func (e *echo) Closed(*conn.Conn, *conn.Failure) {}
func (e *echo) Destroyed(*conn.Conn)             {}

type echoService struct{}

func (echoService) Accept(*conn.Conn, []byte) (conn.Handler, []byte) { return new(echo), nil }
func (echoService) Refusal(error) []byte                             { return nil }
func (echoService) Stopped(error)                                    {}

// An echo service on rdma and conn alone. So that it runs anywhere, its fabric
// is simulated; a real program gets one from rdma.Open.
func Example_echo() {
	service := netip.MustParseAddrPort("192.0.2.1:7000")
	network := rdmasim.New(1)
	network.AddDevice(service.Addr())
	fabric, err := network.Open()
	if err != nil {
		log.Fatal(err)
	}
	manager := conn.NewManager(fabric, conn.Config{})
	if err := manager.Listen(service, rdma.DefaultPath(), echoService{}); err != nil {
		log.Fatal(err)
	}
	client := &echo{greeting: "hello", answer: make(chan string)}
	if _, err := manager.Dial(service.Addr(), service, rdma.DefaultPath(), client); err != nil {
		log.Fatal(err)
	}
	answer := <-client.answer
	fmt.Println(answer, manager.Close())
	// Output: hello <nil>
}
