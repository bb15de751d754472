// Command writeloop measures bare RDMA WRITEs, with no protocol around them: the
// ceiling for any event-driven program on a link. It uses only rdma and conn.
//
//	writeloop ADDR:PORT                 serves
//	writeloop ADDR:PORT SIZE DURATION   prints the WRITEs per second
package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/rdma"
)

const (
	inFlight = 8
	slotSize = 1 << 20
	warmup   = 500 * time.Millisecond
)

// end is either side of a connection.
type end struct {
	access rdma.Access
	region *pinned.Region
	mr     rdma.MR
	cq     rdma.CQ
	qp     rdma.QP
	opened chan []byte // the peer's address and key; closed on a failure
	err    error
}

func (e *end) Prepare(c *conn.Conn) (_ []byte, err error) {
	if e.region, err = pinned.NewRegion(inFlight * slotSize); err != nil {
		return nil, err
	}
	if e.mr, err = e.region.Register(c.Device().Device, e.access); err != nil {
		return nil, err
	}
	e.cq, err = c.Device().NewCQ(2*inFlight, 0)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, rdma.Addr(e.region.Bytes())), e.mr.RKey), err
}

func (e *end) Build(c *conn.Conn) (err error) {
	e.qp, err = c.NewQP(rdma.QPConfig{CQ: e.cq, Sends: inFlight, Receives: 1})
	return err
}

func (e *end) Established(c *conn.Conn, privateData []byte) {
	if c.Active() {
		c.Ref() // for the loop, which main ends
	}
	e.opened <- privateData
}

func (e *end) Closed(_ *conn.Conn, f *conn.Failure) {
	e.err = f
	close(e.opened)
}

func (e *end) Destroyed(*conn.Conn) {
	if e.cq != nil {
		check(e.cq.Destroy())
	}
	if e.region != nil {
		check(e.region.Free())
	}
}

type server struct{}

func (server) Accept(*conn.Conn, []byte) (conn.Handler, []byte) {
	return &end{access: rdma.LocalWrite | rdma.RemoteWrite, opened: make(chan []byte, 1)}, nil
}

func (server) Refusal(error) []byte { return nil }

func (server) Stopped(cause error) { log.Fatal(cause) }

// run keeps WRITEs in flight for the duration, from idle to idle, and returns their rate.
func (e *end) run(sink []byte, size int, duration time.Duration) float64 {
	var (
		completions [inFlight]rdma.Completion
		wrs         []rdma.SendWR
		done, open  int
	)
	write := func(slot uint64) {
		wrs = append(wrs, rdma.SendWR{
			ID: slot, Op: rdma.OpWrite, Signal: true, Addr: rdma.Addr(e.region.Bytes()) + slot*slotSize, Length: uint32(size), LKey: e.mr.LKey,
			RemoteAddr: binary.BigEndian.Uint64(sink) + slot*slotSize, RKey: binary.BigEndian.Uint32(sink[8:]),
		})
	}
	for slot := range uint64(inFlight) {
		write(slot)
	}
	began := time.Now()
	check(e.cq.Watch(func() bool {
		for polled := 1; polled > 0; {
			check(e.qp.PostSend(wrs))
			open += len(wrs)
			wrs = wrs[:0]
			polled = must(e.cq.Poll(completions[:]))
			for _, c := range completions[:polled] {
				done++
				open--
				if c.Status != 0 {
					log.Fatal(c.Status)
				}
				if time.Since(began) < duration {
					write(c.ID)
				}
			}
		}
		return open > 0
	}))
	return float64(done) / time.Since(began).Seconds()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	if len(os.Args) != 2 && len(os.Args) != 4 {
		log.Fatal("usage: writeloop ADDR:PORT [SIZE DURATION]")
	}
	addr := must(netip.ParseAddrPort(os.Args[1]))
	manager := conn.NewManager(must(rdma.Open()), conn.Config{})
	if len(os.Args) == 2 {
		check(manager.Listen(addr, rdma.DefaultPath(), server{}))
		log.Print("listening")
		select {}
	}
	size := min(must(strconv.Atoi(os.Args[2])), slotSize)
	duration := must(time.ParseDuration(os.Args[3]))
	client := &end{opened: make(chan []byte, 1)}
	link := must(manager.Dial(netip.Addr{}, addr, rdma.DefaultPath(), client))
	sink, ok := <-client.opened
	if !ok {
		log.Fatal(client.err)
	}
	client.run(sink, size, warmup)
	rate := client.run(sink, size, duration)
	fmt.Println(rate)
	link.Unref()
	check(manager.Close())
}
