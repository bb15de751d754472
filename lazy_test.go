package lnet_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestTheManualsServiceAnswersEveryRequest(t *testing.T) {
	const callers, calls = 16, 64
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		server, client := network.Start(t, 0), network.Start(t, 1)
		must(t, server.SetLazy(requestPortal, true))
		ctx, stop := context.WithCancel(t.Context())
		served := make(chan error)
		go func() { served <- serve(ctx, server) }()
		var calling sync.WaitGroup
		for caller := range callers {
			calling.Go(func() {
				for id := caller * calls; id < (caller+1)*calls; id++ {
					data := testnet.Pattern(id*8, id)
					sum, err := checksum(ctx, client, network.NID(0), uint64(id), data)
					if want := sha256.Sum256(data); err != nil || !bytes.Equal(sum, want[:]) {
						t.Errorf("call %d gave %x, %v; want %x", id, sum, err, want)
						return
					}
				}
			})
		}
		calling.Wait()
		stop()
		must(t, <-served)
	})
}

func TestARequestBetweenTwoInboxesWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, inbox := lone(t), lnet.MD{Buffer: make([]byte, 2), Put: true, MaxSize: 1}
		_, first := attach(t, node, 0, inbox)
		for i := range uint64(4) {
			must(t, node.Put(t.Context(), target(nid.Loopback(), 0), []byte{1}, lnet.PutOptions{HeaderData: i}))
		}
		time.Sleep(time.Second)
		_, second := attach(t, node, 0, inbox)
		synctest.Wait()
		if len(first) != 2 || len(second) != 2 || (<-second).HeaderData != 2 || (<-second).HeaderData != 3 {
			t.Errorf("want the second inbox to get the third and fourth request; the node has %+v", node.Stats())
		}

		must(t, node.SetLazy(portal, false))
		attach(t, node, 1, inbox)
		must(t, node.Put(t.Context(), target(nid.Loopback(), 0), nil, lnet.PutOptions{}))
		if synctest.Wait(); node.Stats().Dropped.Put != 1 {
			t.Errorf("want SetLazy to outrank MaxSize, and a PUT dropped; got %+v", node.Stats().Dropped)
		}
	})
}

func TestEachFormOfMatchTakesItsOwnHeldPutsInOrder(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		const held = portal + 1
		other := p.site.Start(t, testnet.NIDs("10.0.0.3@o2ib"))
		must(t, p.b.SetLazy(held, true))
		for i := range uint64(12) { // from the two senders in turn, and from both rails of the first
			to := lnet.Target{NID: railsB[0], Portal: held, MatchBits: i / 2 % 3}
			must(t, []*lnet.Node{p.a, other}[i%2].Put(t.Context(), to, nil, lnet.PutOptions{HeaderData: i}))
			time.Sleep(time.Second)
		}
		for _, c := range []struct {
			match     lnet.Match
			threshold int
			want      []uint64
		}{
			{lnet.Match{Bits: 2}, 3, []uint64{4, 5, 10}},
			{lnet.Match{From: railsA[1], Ignore: 1}, 4, []uint64{0, 2, 6, 8}},
			{lnet.Match{Ignore: ^uint64(0)}, 0, []uint64{1, 3, 7, 9, 11}},
		} {
			var got []uint64
			_, err := p.b.Attach(held, c.match, lnet.MD{Put: true, Threshold: c.threshold}, func(e lnet.Event) {
				if e.Kind == lnet.EventPut {
					got = append(got, e.HeaderData)
				}
			})
			must(t, err)
			if synctest.Wait(); !slices.Equal(got, c.want) {
				t.Errorf("%+v took the PUTs %v, want %v", c.match, got, c.want)
			}
		}
	})
}
