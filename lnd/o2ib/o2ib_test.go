package o2ib_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

func TestRejectsThatWeSend(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*wire.IBMessage)
		want   wire.RejectReason
	}{
		"depth":       {func(m *wire.IBMessage) { m.Limits.Depth = 255 }, wire.RejectDepth},
		"tiny depth":  {func(m *wire.IBMessage) { m.Limits.Depth = 1 }, wire.RejectFatal},
		"fragments":   {func(m *wire.IBMessage) { m.Limits.Fragments = 300 }, wire.RejectFragments},
		"incarnation": {func(m *wire.IBMessage) { m.Dst.Incarnation = 4 }, wire.RejectStale},
		"net":         {func(m *wire.IBMessage) { m.Dst.NID = nid.MustParse("10.0.0.2@o2ib7") }, wire.RejectFatal},
		"type":        {func(m *wire.IBMessage) { m.Type = wire.Noop }, wire.RejectFatal},
		"version 1":   {func(m *wire.IBMessage) { m.Version = wire.IBVersionOld }, wire.RejectIncompatible},
		"garbage":     {func(m *wire.IBMessage) { m.Version = 0x77 }, wire.RejectFatal},
	} {
		run(t, name, func(t *testing.T, b *bed) {
			rejected, _ := errors.AsType[*rdma.RejectError](b.dial(c.change).failure)
			if got, _ := wire.ParseReject(rejected.PrivateData); got.Reason != c.want || got.Limits.Depth != 8 || got.Incarnation == 0 {
				t.Errorf("the reject is %+v, want %v with depth 8 and an incarnation", got, c.want)
			}
		})
	}
}

func TestRejectsThatWeGet(t *testing.T) {
	for name, c := range map[string]struct {
		rejects  [][]byte
		requests int
		failure  string
	}{
		"stale, race and depth are retried":  {[][]byte{rejection(wire.RejectStale, 8), rejection(wire.RejectRace, 8), rejection(wire.RejectDepth, 4)}, 4, ""},
		"a kernel gives way after 20 races":  {slices.Repeat([][]byte{rejection(wire.RejectRace, 8)}, 20), 21, ""},
		"retries are bounded":                {slices.Repeat([][]byte{rejection(wire.RejectStale, 8)}, 99), 31, "no other node uses this NID"},
		"fatal":                              {[][]byte{rejection(wire.RejectFatal, 8)}, 1, "request refused (LNet reason 3), rejected: refused by the application (CM reason 28); check that the peer's net is o2ib"},
		"short":                              {[][]byte{rejection(wire.RejectNoResources, 8)[:7]}, 1, "short of memory"},
		"a depth that is no lower":           {[][]byte{rejection(wire.RejectDepth, 8)}, 1, "peer_credits is 8"},
		"not LNet":                           {[][]byte{[]byte("go away")}, 1, "it is LNet that listens"},
		"a listener on another address only": {[][]byte{nil}, 1, "start LNet on the peer"},
	} {
		run(t, name, func(t *testing.T, b *bed) {
			b.listen(c.rejects...)
			err := b.node.Put(t.Context(), lnet.Target{NID: b.NID(0), Portal: 1}, nil, lnet.PutOptions{})
			if b.requests != c.requests || (err == nil) != (c.failure == "") || !strings.Contains(fmt.Sprint(err), c.failure) {
				t.Errorf("after %d requests: %v; want %d requests and the failure %q", b.requests, err, c.requests, c.failure)
			}
			if synctest.Wait(); err != nil && b.node.Connections()[0].LastFailure != err.Error() {
				t.Errorf("the connections are %+v, want the failure recorded", b.node.Connections())
			}
		})
	}
}

func ping(size uint32) wire.Header {
	return wire.Header{Type: wire.Get, MatchBits: wire.PingMatchBits, Count: size}
}

func TestAViolationCostsOnlyItsConnection(t *testing.T) {
	causes := map[string]lnd.Violation{
		"unknown type": lnd.Malformed, "length": lnd.Malformed, "handshake": lnd.Malformed, "incarnation": lnd.Misaddressed,
		"surplus credits": lnd.Overdrawn, "unasked answer": lnd.Overdrawn,
		"unknown cookie": lnd.BadAnswer, "wrong answer": lnd.BadAnswer, "too many bytes": lnd.BadAnswer,
	}
	for name, violate := range map[string]func(*peer){
		"unknown type":    func(p *peer) { p.send(wire.IBMessage{Type: wire.Noop}, func(b []byte) { b[6] = 0x99 }) },
		"length":          func(p *peer) { p.send(wire.IBMessage{Type: wire.Noop}, func(b []byte) { b[9] = 1 }) },
		"incarnation":     func(p *peer) { p.send(wire.IBMessage{Type: wire.Noop}, func(b []byte) { b[24]++ }) },
		"handshake":       func(p *peer) { p.send(wire.IBMessage{Type: wire.ConnReq}) },
		"surplus credits": func(p *peer) { p.send(wire.IBMessage{Type: wire.Noop, Credits: 1}) },
		"unasked answer":  func(p *peer) { p.send(wire.IBMessage{Type: wire.GetDone, Cookie: 1}) },
		"unknown cookie":  func(p *peer) { p.send(wire.IBMessage{Type: wire.GetDone, Cookie: p.awaitGet(5000).Cookie + 1<<20}) },
		"wrong answer":    func(p *peer) { p.send(wire.IBMessage{Type: wire.PutNak, Cookie: p.awaitGet(5000).Cookie}) },
		"too many bytes": func(p *peer) {
			p.send(wire.IBMessage{Type: wire.GetDone, Cookie: p.awaitGet(5000).Cookie, Status: 5001})
		},
	} {
		run(t, name, func(t *testing.T, b *bed) {
			bad, good := b.dial(), b.Start(t, 2)
			_, err := good.Ping(t.Context(), b.NID(1), lnet.PingOptions{})
			must(t, errors.Join(err, bad.failure))
			violate(bad)
			time.Sleep(time.Second)
			synctest.Wait()
			if bad.failure == nil || good.Connections()[0].LastFailure != "" || !maps.Equal(b.node.Stats().Violations, map[lnd.Violation]uint64{causes[name]: 1}) {
				t.Errorf("it ended with %v; the other is %+v; want one ended as %v, and the other untouched", bad.failure, good.Connections(), causes[name])
			}
		})
	}
}

func TestGetRequestIsWrittenAcrossFragments(t *testing.T) {
	run(t, "more fragments than the send queue has slots", func(t *testing.T, b *bed) {
		data := testnet.Pattern(25_650, 1)
		_, err := b.node.Attach(1, lnet.Match{}, lnet.MD{Buffer: data, Get: true, RemoteOffset: true, Truncate: true}, func(lnet.Event) {})
		must(t, err)
		p := b.dial()
		request := wire.IBMessage{Type: wire.GetReq, Cookie: 7, Key: p.mr.RKey, Header: wire.Header{Type: wire.Get, Portal: 1, Count: wire.MTU}}
		for i := range wire.IBMaxFragments {
			request.Fragments = append(request.Fragments, wire.Fragment{Addr: rdma.Addr(p.sink[200*i:]), Length: 100})
		}
		for _, fragments := range []int{257, 3} {
			want := min(len(data), 100*fragments) // never more than was exposed
			clear(p.sink)
			request.Fragments = request.Fragments[:fragments]
			p.send(request)
			var got []byte
			done := p.next()
			for piece := range slices.Chunk(p.sink, 200) {
				got = append(got, piece[:100]...)
			}
			if done.Type != wire.GetDone || done.Cookie != 7 || int(done.Status) != want || !bytes.Equal(got[:want], data[:want]) || got[want] != 0 {
				t.Errorf("%d fragments gave status %d, want %d and as many bytes written", fragments, done.Status, want)
			}
		}
		request.Header.Portal = 2
		p.send(request)
		if p.next().Status != -61 {
			t.Error("a GET_REQ without a match got another status, want ENODATA")
		}
	})
}

func TestADoneWithoutAWriteShowsNoOldData(t *testing.T) {
	run(t, "bounce buffer", func(t *testing.T, b *bed) {
		p := b.dial()
		for round := range 4 {
			request := p.awaitGet(4096)
			testnet.Fill(p.sink, 1)
			if round < 3 {
				p.write(request, 4096)
			}
			p.send(wire.IBMessage{Type: wire.GetDone, Cookie: request.Cookie, Status: 4096, Credits: 1})
			if e := <-b.fetched; e.Err != nil || bytes.Equal(e.Data, p.sink[:4096]) != (round < 3) {
				t.Errorf("round %d gave %v, want no error, and the peer's bytes only after a WRITE", round, e.Err)
			}
		}
	})
}

func TestAKeyStopsWorkingWhenItsTransferEnds(t *testing.T) {
	for _, keys := range []o2ib.KeyMode{o2ib.KeysAuto, o2ib.KeysWindow, o2ib.KeysRegister} {
		run(t, keys.String(), func(t *testing.T, b *bed) {
			p := b.dial()
			request := p.awaitGet(20_000)
			p.write(request, 20_000)
			p.send(wire.IBMessage{Type: wire.GetDone, Cookie: request.Cookie, Status: 20_000})
			e := <-b.fetched
			testnet.Fill(p.sink, 1)
			p.write(request, 20_000)
			if e.Err != nil || !bytes.Equal(e.Data, make([]byte, 20_000)) {
				t.Errorf("the GET gave %v, want no error and a sink untouched by the late WRITE", e.Err)
			}
		}, func(c *lnet.Config) { c.Interfaces[0].Keys = keys })
	}
}

func TestCreditsComeBackByNoopAndAnIdleConnectionIsKeptAlive(t *testing.T) {
	run(t, "one-way traffic", func(t *testing.T, b *bed) {
		p := b.dial()
		for range 4 {
			p.send(wire.IBMessage{Type: wire.Immediate, Header: wire.Header{Type: wire.Put, Portal: 9}})
		}
		began := time.Now()
		if credits, keepalive := p.next(), p.next(); credits.Type != wire.Noop || credits.Credits != 4 || keepalive.Type != wire.Noop || time.Since(began) > 100*time.Second {
			t.Errorf("%+v, then %+v after %v; want a NOOP with 4 credits, then a keepalive within 100 s", credits, keepalive, time.Since(began))
		}
	})
}

func TestAMessageThatOvertakesEstablishedIsKept(t *testing.T) {
	run(t, "the last handshake packet is lost", func(t *testing.T, b *bed) {
		b.Sim.DropNext(rdma.Established)
		p := b.dial()
		p.send(wire.IBMessage{Type: wire.Immediate, Header: ping(272)})
		if p.next().Header.Type != wire.Reply {
			t.Error("the ping was not answered, want a REPLY")
		}
	})
}

func TestARestartedPeerReplacesItsOldConnection(t *testing.T) {
	run(t, "new incarnation", func(t *testing.T, b *bed) {
		old, renewed := b.dial(), b.dial(func(m *wire.IBMessage) { m.Src.Incarnation++ })
		time.Sleep(time.Second)
		synctest.Wait()
		if old.failure == nil || renewed.failure != nil {
			t.Errorf("the connections ended with %v and %v, want only the old one ended", old.failure, renewed.failure)
		}
	})
}

func TestOneStalledPeerDoesNotHoldUpAnother(t *testing.T) {
	run(t, "no credits come back", func(t *testing.T, b *bed) {
		b.dial()
		b.Start(t, 2)
		failures := make(chan error, 1000)
		for range cap(failures) {
			_, err := b.node.StartPut(lnet.Target{NID: b.NID(0), Portal: 1}, nil, lnet.PutOptions{}, func(e lnet.Event) { failures <- e.Err })
			must(t, err)
		}
		began := time.Now()
		if _, err := b.node.Ping(t.Context(), b.NID(2), lnet.PingOptions{}); err != nil || time.Since(began) > 0 {
			t.Errorf("the ping gave %v after %v, want an answer at once", err, time.Since(began))
		}
		for i := range cap(failures) {
			if err := <-failures; errors.Is(err, lnet.ErrTimeout) != (i >= 8) {
				t.Fatalf("message %d gave %v, want 8 sent and the rest timed out", i, err)
			}
		}
	})
}

func TestMessagesFollowAPeersConnectionsAsTheyChange(t *testing.T) {
	run(t, "one, two, and a restart", func(t *testing.T, b *bed) {
		carries := func(count int, connections ...*peer) {
			t.Helper()
			b.put(count*len(connections), time.Minute)
			synctest.Wait()
			for i, p := range connections {
				if got, _ := p.cq.Poll(make([]rdma.Completion, 8)); got != count {
					t.Errorf("connection %d of %d carried %d messages, want %d", i+1, len(connections), got, count)
				}
			}
		}
		first := b.dial()
		carries(2, first)
		carries(2, first, b.dial())
		carries(2, b.dial(func(m *wire.IBMessage) { m.Src.Incarnation++ }))
		carries(2, b.dial(func(m *wire.IBMessage) { m.Src.Incarnation += 2 }))
	})
}
