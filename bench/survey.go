package bench

// What a matrix finds out about its nodes, before it measures their pairs.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	// tailPings are enough to have suspectLate late ones if 2% of the packets are lost, in all but one run in 2,000. A suspect is pinged again.
	tailPings, suspectLate = 600, 3
	tailTime               = 10 * time.Second
	// pingedAtOnce is few enough nodes for each to get all its pings in that time.
	pingedAtOnce = 32
	// A ping is late if it takes lateAfter more than four times the fastest. TCP resends after 200 ms, and RDMA mostly after 67 or more.
	lateAfter = 50 * time.Millisecond
)

// member is a NID of a matrix.
type member struct {
	nids    []nid.NID // of its node, the primary first
	port    *Port
	isLnetd bool // it can be held to a rail, and has counters
	lost    error
}

// survey finds the node and the port of each NID. A NID that answers no ping counts as a node of its own.
func (m *matrixRun) survey(ctx context.Context) {
	for _, n := range m.plan.To {
		m.members[n] = &member{nids: []nid.NID{n}}
	}
	pinging, cancel := context.WithTimeout(ctx, m.plan.Timeout)
	defer cancel()
	_ = selftest.Each(m.plan.To, func(_ int, n nid.NID) error { // readPorts says why one fails
		reply, err := m.ping(pinging, n)
		if err == nil && len(reply.NIs) > 0 {
			m.members[n].nids = nil
			for _, ni := range reply.NIs {
				m.members[n].nids = append(m.members[n].nids, ni.NID)
			}
		}
		return err
	})
	hasCounters := true
	for i, port := range m.readPorts(ctx, m.plan.To) {
		if member := m.members[m.plan.To[i]]; member.lost == nil {
			member.port = &Port{MTU: int(port.MTU), MbitPerS: int(port.MbitPerS), Firmware: port.Firmware.String(), NIDs: len(member.nids)}
			member.isLnetd = port.Cores > 0
			hasCounters = hasCounters && member.isLnetd && port.Packets > 0
		}
	}
	if !hasCounters {
		m.timePings(ctx)
	}
}

// readPorts also records as lost those nodes whose selftest does not answer. It changes nothing on them.
func (m *matrixRun) readPorts(ctx context.Context, nodes []nid.NID) []wire.Port {
	ports, errs := m.askPorts(ctx, nodes)
	for i, n := range nodes {
		if _, isOurFault := errors.AsType[selftest.UntestedError](errs[i]); errs[i] != nil && !isOurFault {
			m.members[n].lost = fmt.Errorf("%s%w", lossPrefix(n), errs[i])
		}
	}
	return ports
}

func (m *matrixRun) askPorts(ctx context.Context, nodes []nid.NID) ([]wire.Port, []error) {
	ports, errs := make([]wire.Port, len(nodes)), make([]error, len(nodes))
	_ = m.inSession(ctx, func(s session) error { // no node joins it
		return selftest.Each(nodes, func(i int, n nid.NID) error {
			ports[i], errs[i] = s.Port(ctx, n, n)
			return nil
		})
	})
	return ports, errs
}

// lossPrefix begins the [Result.FirstError] of each pair that failed because n was lost.
func lossPrefix(n nid.NID) string { return fmt.Sprintf("the node %v was lost: ", n) }

// timePings looks for loss in the tail of each node's latency. It leaves out this host, whose pings cross no link.
func (m *matrixRun) timePings(ctx context.Context) {
	remote := slices.DeleteFunc(slices.Clone(m.plan.To), func(n nid.NID) bool {
		_, err := host.Find("", n.Addr())
		return err == nil || m.members[n].port == nil
	})
	for some := range slices.Chunk(remote, pingedAtOnce) {
		_ = selftest.Each(some, func(_ int, n nid.NID) error {
			port := m.members[n].port
			port.Pings, port.Late = m.countLate(ctx, n)
			if port.Late == suspectLate {
				pings, late := m.countLate(ctx, n)
				port.Pings, port.Late = port.Pings+pings, port.Late+late
			}
			return nil
		})
	}
}

func (m *matrixRun) countLate(ctx context.Context, node nid.NID) (pings, late int) {
	fastest := m.plan.Timeout
	for began := time.Now(); pings < tailPings && late < suspectLate && time.Since(began) < tailTime && ctx.Err() == nil; pings++ {
		pinging, cancel := context.WithTimeout(ctx, m.plan.Timeout)
		sent := time.Now()
		_, err := m.ping(pinging, node)
		took := time.Since(sent)
		cancel()
		if err != nil { // that is no delay, and shows in its pairs
			break
		}
		fastest = min(fastest, took)
		if took > 4*fastest+lateAfter {
			late++
		}
	}
	return pings, late
}
