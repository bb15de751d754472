package engine_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

func TestMatchingRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, self := testnet.Lone(t), nid.Loopback()
		put := func(bits uint64, offset uint32, data string) error {
			to := testnet.Target(self, bits)
			to.Offset = offset
			return node.Put(t.Context(), to, []byte(data), lnet.PutOptions{Ack: true})
		}
		testnet.Must(t, node.SetLazy(testnet.Portal, false)) // despite MaxSize
		appended, placed := make([]byte, 7), make([]byte, 4)
		_, events := testnet.Attach(t, node, 1, lnet.MD{Buffer: appended, Put: true, MaxSize: 3})
		testnet.Attach(t, node, 2, lnet.MD{Buffer: placed, Put: true, RemoteOffset: true})
		testnet.Attach(t, node, 3, lnet.MD{Buffer: placed, Get: true})
		testnet.Attach(t, node, 4, lnet.MD{Buffer: make([]byte, 4), Put: true, NoAck: true})
		for bits, match := range map[uint64]lnet.Match{5: {PID: 1}, 6: {From: nid.MustParse("192.0.2.1@tcp")}} {
			match.Bits = bits
			_, err := node.Attach(testnet.Portal, match, lnet.MD{Buffer: placed, Put: true}, testnet.Ignore)
			testnet.Must(t, err)
		}
		testnet.Must(t, errors.Join(put(1, 5, "ab"), put(1, 0, "cde"), put(2, 2, "xy")))
		if first, second := <-events, <-events; first.Last || second.Offset != 2 || string(appended) != "abcde\x00\x00" || string(placed) != "\x00\x00xy" {
			t.Errorf("the buffers hold %q and %q", appended, placed)
		}
		for name, err := range map[string]error{
			"an exhausted buffer": put(1, 0, "f"), "too long": put(2, 2, "xyz"), "outside the buffer": put(2, 1<<31, ""),
			"only for GETs": put(3, 0, "a"), "no ack": put(4, 0, "a"), "another PID": put(5, 0, "a"), "another NID": put(6, 0, "a"),
		} {
			if !errors.Is(err, lnet.ErrTimeout) {
				t.Errorf("%s gave %v", name, err)
			}
		}
		if s := node.Stats(); s.Drops[lnet.DropNoMatch] != 4 || s.Drops[lnet.DropNoRoom] != 2 || s.Dropped.Put != 6 || s.ResponseTimeouts != 7 || s.Sent != (lnet.Counts{Put: 10, Ack: 3}) || s.ReceivedBytes != 8 || s.Messages != 0 {
			t.Errorf("%+v", s)
		}
	})
}

// LU-17476.
func TestABufferForOneNIDTakesThePeersOthers(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		_, err := p.B.Attach(testnet.Portal, lnet.Match{From: testnet.RailsA[0], Bits: 9}, lnet.MD{Buffer: make([]byte, 1), Put: true}, testnet.Ignore)
		testnet.Must(t, err)
		testnet.Must(t, p.A.Put(t.Context(), testnet.Target(testnet.RailsB[1], 9), []byte{1}, lnet.PutOptions{Ack: true}))
	}, testnet.Rules(lnet.Rule{Source: testnet.NIDPattern("o2ib1")}))
}

func TestAPartitionsBuffersServeItFirstAndOthersLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 2)
		client, server := network.Start(t, 0), network.StartPartitioned(t, 1, 3, 1)
		own := server.PartitionsOf(network.NID(0))[0]
		var order []string
		for _, b := range []struct {
			name  string
			match lnet.Match
		}{
			{"other", lnet.Match{Partition: own%3 + 1}}, {"exact", lnet.Match{}}, {"masked", lnet.Match{Ignore: 1}}, {"own", lnet.Match{Partition: own}},
		} {
			_, err := server.Attach(testnet.Portal, b.match, lnet.MD{Put: true, Threshold: 1}, func(lnet.Event) { order = append(order, b.name) })
			testnet.Must(t, err)
		}
		for range 4 {
			testnet.Must(t, client.Put(t.Context(), testnet.Target(network.NID(1), 0), nil, lnet.PutOptions{Ack: true}))
			synctest.Wait()
		}
		if want := []string{"own", "masked", "exact", "other"}; !slices.Equal(order, want) {
			t.Errorf("the buffers were taken in the order %v, want %v", order, want)
		}
	})
}

func TestCloseDetachesBuffersOfEveryKindOfMatch(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		buffers := map[lnet.Match]*testnet.Outcome{}
		for _, match := range []lnet.Match{{Partition: 1}, {Partition: 2}, {Ignore: 1}, {Bits: 1}, {Bits: 2}} {
			buffers[match] = r.Offer(match, lnet.MD{Put: true})
		}
		testnet.Must(t, r.Close(t.Context()))
		for match, buffer := range buffers {
			testnet.WantErr(t, fmt.Sprintf("%+v", match), buffer.Err(), lnet.ErrClosed)
		}
	})
}

func TestAPutFindsABufferInAnyPartition(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		for p := range lnet.Partition(testnet.RigPartitions) {
			inbox := r.Offer(lnet.Match{Partition: p + 1}, lnet.MD{Put: true, Threshold: 1})
			r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0))
			testnet.WantErr(t, fmt.Sprint("a buffer in partition ", p+1), inbox.Err())
		}
	})
}
