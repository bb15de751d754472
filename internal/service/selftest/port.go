package selftest

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/driver/spin"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// asideTime sums what [onOtherCores] has run. Like CPU time, it is the whole process's.
var asideTime atomic.Int64

// smallestAside is the least payload whose full check takes far longer than handing it over does. At 256 KiB that has measured slower.
const smallestAside = 512 << 10

// onOtherCores fills or verifies a payload away from the goroutine of its connection, where that work would cap a fast link.
func onOtherCores(work func()) {
	go func() {
		began := time.Now()
		work()
		asideTime.Add(int64(time.Since(began)))
	}()
}

// isWorthSettingAside is false on tcp, where copying outweighs the check, and handing it over has measured slower.
func isWorthSettingAside(brw *wire.BRW, peer nid.NID) bool {
	return peer.Net().Type == nid.O2IB && brw.Check == wire.CheckFull && brw.Length >= smallestAside
}

// CPUTime returns what this process has used.
func CPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func hostPort(id nid.NID) wire.Port {
	p := host.PortOf(id)
	return wire.Port{Firmware: wire.NewName(p.Firmware), MTU: uint32(p.MTU), MbitPerS: uint32(p.MbitPerS), Packets: uint32(p.Packets), Losses: uint32(p.Losses)}
}

// DescribePort returns what one of a node's ports, and its process, have done. It has no cores if the node lacks that port.
func DescribePort(node *lnet.Node, query wire.PortQuery) (p wire.Port) {
	id, peer := nid.FromShort(query.Port), nid.FromShort(query.Peer)
	for _, i := range node.Interfaces() {
		if i.NID != id || id == nid.Loopback() {
			continue
		}
		p = hostPort(id)
		p.Bytes = i.Traffic.SentBytes + i.Traffic.ReceivedBytes
		p.Cores = uint32(runtime.GOMAXPROCS(0))
		if _, isKnown := node.Peer(peer); isKnown { // a stranger's query must not add peers
			p.Lanes = uint32(len(node.PartitionsOf(peer)))
		}
		p.BusyMillis, p.AsideMillis = uint32((CPUTime() - spin.Spent()).Milliseconds()), uint32(time.Duration(asideTime.Load()).Milliseconds())
	}
	if id.Net().Type != nid.TCP {
		return p
	}
	for _, c := range node.Connections() {
		if c.Local == id {
			p.Packets += c.TCP.Segments
			p.Losses += c.TCP.Retransmits - min(c.TCP.Needless, c.TCP.Retransmits)
		}
	}
	return p
}

// Port asks a node about the port with that NID, and its connections to peer. The node need not have
// joined, and nothing changes there. A stock node answers too, and its description is empty.
func (s *Session) Port(ctx context.Context, node, peer nid.NID) (wire.Port, error) {
	request := wire.Selftest{Service: wire.ServiceDebug, OfPort: !node.IsLarge(), Query: wire.PortQuery{Port: node.Short(), Peer: peer.Short()}}
	reply, err := s.ask(ctx, node, "ask for its session", request, nil)
	if errors.Is(err, syscall.ESRCH) {
		err = nil
	}
	return reply.Port, err
}
