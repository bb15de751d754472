package lnet_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	must        = testnet.Must
	allKeyModes = []o2ib.KeyMode{o2ib.KeysAuto, o2ib.KeysWindow, o2ib.KeysRegister, o2ib.KeysLasting}
)

// guarded cuts a buffer out of memory, and returns a check that its neighbours are untouched.
func guarded(memory []byte, offset, size int) (buffer []byte, intact func() bool) {
	const page = 4096
	around := memory[:page+offset+size+page]
	clear(around)
	before, after := around[:page+offset], around[page+offset+size:]
	return around[page+offset:][:size], func() bool {
		return bytes.Count(before, []byte{0}) == len(before) && bytes.Count(after, []byte{0}) == len(after)
	}
}

func TestPayloadsArriveIntact(t *testing.T) {
	const room = lnet.MTU + 3*4096
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		a, b := network.Start(t, 0), network.Start(t, 1)
		zeroCopy, plain := [2][]byte{testnet.Alloc(t, a, room), testnet.Alloc(t, b, room)}, [2][]byte{make([]byte, room), make([]byte, room)}
		message := 0
		for _, size := range []int{0, 1, 3976, 3977, 4096, 8193, lnet.MTU - 1, lnet.MTU} {
			for offset, memory := range map[int][2][]byte{0: zeroCopy, 4093: zeroCopy, 1: plain} {
				for _, op := range testnet.TransferOps {
					message++
					local, localIntact := guarded(memory[0], offset, size)
					remote, remoteIntact := guarded(memory[1], offset, size)
					if err := testnet.Move(t, a, b, op, local, remote, message); err != nil || !localIntact() || !remoteIntact() {
						t.Fatalf("%s of %d bytes at offset %d: %v, or it wrote outside", op, size, offset, err)
					}
				}
			}
		}
	}, allKeyModes...)
}

// flood keeps many PUTs and GETs of mixed sizes in flight, and checks what the GETs fetch.
func flood(t *testing.T, from *lnet.Node, to nid.NID, streams, rounds int) {
	t.Helper()
	sizes := []int{0, 100, 3976, 4096, 9000}
	memory := testnet.Alloc(t, from, streams*9000)
	want := testnet.Pattern(9000, 1)
	var group sync.WaitGroup
	for i := range streams {
		group.Go(func() {
			for round := range rounds {
				buffer := memory[i*9000:][:sizes[(i+round)%len(sizes)]]
				var err error
				if (i+round)%2 == 0 {
					err = from.Put(t.Context(), testnet.Target(to, 2), buffer, lnet.PutOptions{Ack: round%3 == 0})
				} else {
					clear(buffer)
					if _, err = from.Get(t.Context(), testnet.Target(to, 1), buffer, lnet.GetOptions{Exact: round%3 > 0}); err == nil && !bytes.Equal(buffer, want[:len(buffer)]) {
						t.Errorf("a GET of %d bytes fetched wrong ones", len(buffer))
					}
				}
				if err != nil {
					t.Errorf("stream %d, round %d: %v", i, round, err)
					return
				}
			}
		})
	}
	group.Wait()
}

func saturate(t *testing.T, network *testnet.Network, depths [2]int) {
	t.Helper()
	const streams, rounds = 300, 6
	var (
		nodes [2]*lnet.Node
		puts  [2]atomic.Int64
		group sync.WaitGroup
	)
	for i := range nodes {
		nodes[i] = network.Start(t, i, testnet.Depth(depths[i]))
		_, err := nodes[i].Attach(testnet.Portal, lnet.Match{Bits: 1}, lnet.MD{Buffer: testnet.Pattern(9000, 1), Get: true, RemoteOffset: true}, testnet.Ignore)
		must(t, err)
		_, err = nodes[i].Attach(testnet.Portal, lnet.Match{Bits: 2}, lnet.MD{Buffer: testnet.Alloc(t, nodes[i], streams*rounds*9000), Put: true}, func(e lnet.Event) {
			if e.Kind == lnet.EventPut && e.Err == nil {
				puts[i].Add(1)
			}
		})
		must(t, err)
	}
	for i, node := range nodes {
		group.Go(func() { flood(t, node, network.NID(1-i), streams, rounds) })
	}
	group.Wait()
	testnet.Eventually(t, "all PUTs have arrived", func() bool {
		return t.Failed() || puts[0].Load() == streams*rounds/2 && puts[1].Load() == streams*rounds/2
	})
	for i, node := range nodes {
		for _, c := range node.Connections() {
			if c.Depth != 0 && c.Depth != min(depths[0], depths[1]) || c.LastFailure != "" {
				t.Errorf("node %d has the connection %+v", i, c)
			}
		}
	}
}

func TestBothDirectionsSaturatedNeverStall(t *testing.T) {
	for _, depths := range [][2]int{{8, 8}, {128, 128}, {128, 8}} {
		t.Run(fmt.Sprint(depths), func(t *testing.T) {
			testnet.Each(t, func(t *testing.T, network *testnet.Network) { saturate(t, network, depths) }, o2ib.KeysAuto, o2ib.KeysWindow)
		})
	}
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		a, b := network.Start(t, 0), network.Start(t, 1)
		const large = 64 << 10
		local, remote := testnet.Alloc(t, a, large), testnet.Alloc(t, b, large)
		done := make(chan error, 1)
		_, err := b.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Buffer: remote, Put: true, Get: true, RemoteOffset: true}, testnet.Ignore)
		must(t, err)
		_, err = a.Discover(t.Context(), network.NID(1), lnet.PingOptions{})
		must(t, err)
		ctx, to, handler := t.Context(), testnet.Target(network.NID(1), 0), func(e lnet.Event) { done <- e.Err }
		wait := func(_ lnet.Handle, err error) error {
			if err != nil {
				return err
			}
			return <-done
		}
		for _, size := range []int{160, 4096, large} {
			buffer := local[:size]
			for name, op := range map[string]func() error{
				"Put":      func() error { return a.Put(ctx, to, buffer, lnet.PutOptions{Ack: true}) },
				"Get":      func() error { _, err := a.Get(ctx, to, buffer, lnet.GetOptions{}); return err },
				"StartPut": func() error { return wait(a.StartPut(to, buffer, lnet.PutOptions{Ack: true}, handler)) },
				"StartGet": func() error { return wait(a.StartGet(to, buffer, lnet.GetOptions{Exact: true}, handler)) },
			} {
				// AllocsPerRun rounds down, so each run is several operations.
				run := func() {
					for range 4 {
						must(t, op())
					}
				}
				run()
				allocs := testing.AllocsPerRun(10, run)
				for tries := 0; allocs != 0 && tries < 2; tries++ { // each node checks its address once, a moment after its start
					allocs = testing.AllocsPerRun(10, run)
				}
				if allocs != 0 {
					t.Errorf("four of %s with %d bytes allocate %v times", name, size, allocs)
				}
			}
		}
	}, allKeyModes...)
}

func TestGetOfAShorterReply(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		a, b := network.Start(t, 0), network.Start(t, 1)
		for _, size := range []int{64, 5000} {
			want, into := testnet.Pattern(size, size), make([]byte, 8192)
			testnet.Attach(t, b, uint64(size), lnet.MD{Buffer: want, Get: true, RemoteOffset: true, Truncate: true})
			n, err := a.Get(t.Context(), testnet.Target(network.NID(1), uint64(size)), into, lnet.GetOptions{})
			if err != nil || !bytes.Equal(into[:n], want) {
				t.Errorf("got %d bytes of %d, error %v", n, size, err)
			}
			// A kernel would report these bytes without sending them.
			if _, err := a.Get(t.Context(), testnet.Target(network.NID(1), uint64(size)), into, lnet.GetOptions{Exact: true}); !errors.Is(err, lnet.ErrTruncated) {
				t.Errorf("an exact GET of a short reply gave %v, want ErrTruncated", err)
			}
		}
	})
}

func TestTruncatedAndUnmatchedPutsLeaveTheConnectionUsable(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		a, b := network.Start(t, 0), network.Start(t, 1)
		data := testnet.Pattern(70_000, 1)
		must(t, a.Put(t.Context(), testnet.Target(network.NID(1), 99), data, lnet.PutOptions{}))
		for _, room := range []int{0, 10, 30_000} {
			_, events := testnet.Attach(t, b, 1, lnet.MD{Buffer: make([]byte, room), Put: true, Truncate: true, Threshold: 1})
			err := a.Put(t.Context(), testnet.Target(network.NID(1), 1), data, lnet.PutOptions{Ack: true, HeaderData: 42})
			if !errors.Is(err, lnet.ErrTruncated) || !errors.Is(err, lnet.ErrUncertain) || !strings.Contains(err.Error(), fmt.Sprintf(" %d of 70000 bytes", room)) {
				t.Errorf("with room for %d, the PUT gave %v; want ErrTruncated with the sizes, and ErrUncertain", room, err)
			}
			if e := <-events; !bytes.Equal(e.Data, data[:room]) || e.Requested != len(data) || e.HeaderData != 42 || e.From.NID != network.NID(0) {
				t.Errorf("with room for %d: %d bytes of %d from %v, header data %d", room, len(e.Data), e.Requested, e.From, e.HeaderData)
			}
		}
		if stats := b.Stats(); stats.Dropped.Put != 1 || stats.DroppedBytes != 70_000 {
			t.Errorf("dropped %+v, %d bytes", stats.Dropped, stats.DroppedBytes)
		}
	})
}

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
