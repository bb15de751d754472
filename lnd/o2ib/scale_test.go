package o2ib_test

import (
	"bytes"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/rdma"
)

func result[T comparable](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// dialOnce connects client i to node 0 as a kernel does, which does not try again after a reject.
func dialOnce(network *testnet.Network, i int) (accepted bool, hangUp func()) {
	fabric := result(network.Open())
	id := result(fabric.NewID(1))
	_ = id.ResolveAddr(network.Addr(i), netip.AddrPortFrom(network.Addr(0), o2ib.DefaultPort), time.Second)
	_, _ = fabric.NextEvent()
	_ = id.ResolveRoute(time.Second)
	_, _ = fabric.NextEvent()
	device := result(fabric.OpenDevice(result(id.Binding()).Device))
	cq := result(device.NewCQ(64, 0))
	qp := result(device.NewQP(rdma.QPConfig{CQ: cq, Sends: 8, Receives: 18}))
	request := wire.IBMessage{
		Version: wire.IBVersion, Type: wire.ConnReq, Limits: wire.IBLimits{Depth: 8, Fragments: wire.IBMaxFragments, MessageSize: wire.IBMessageSize},
		Src: wire.IBEnd{NID: network.NID(i), Incarnation: 7}, Dst: wire.IBEnd{NID: network.NID(0)},
	}
	_ = id.Init(qp)
	_ = id.Connect(qp, request.Bytes())
	answer, _ := fabric.NextEvent()
	return answer.Type == rdma.ConnectResponse && id.Establish(qp) == nil, func() {
		_ = qp.Destroy()
		_ = id.Destroy()
		_ = cq.Destroy()
		_ = device.Close()
		_ = fabric.Close()
	}
}

func TestAWholeJobConnectsAtOnceWithNoReject(t *testing.T) {
	clients := 10_000
	if testing.Short() {
		clients = 2500
	}
	for _, closesMidway := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			network, profile := testnet.Simulated(t, 1, 1+clients), rdmasim.MLX5
			profile.CreateTime = 5 * time.Millisecond
			network.Sim.SetProfile(profile)
			server := network.Start(t, 0, transient, sharedReceives)

			var (
				dials    sync.WaitGroup
				accepted atomic.Int32
				hangUps  = make([]func(), clients)
			)
			for i := range clients {
				dials.Go(func() {
					time.Sleep(100 * time.Millisecond * time.Duration(i) / time.Duration(clients))
					var ok bool
					if ok, hangUps[i] = dialOnce(network, 1+i); ok {
						accepted.Add(1)
					}
				})
			}
			if closesMidway { // the simulator then finds each request that was left without an answer
				time.Sleep(200 * time.Millisecond)
				must(t, server.Close(t.Context()))
			}
			dials.Wait()
			if got := int(accepted.Load()); (got == clients) == closesMidway {
				t.Errorf("%d of %d clients are accepted by a node that closes midway: %v", got, clients, closesMidway)
			}
			for _, hangUp := range hangUps {
				hangUp()
			}
		})
	}
}

func TestADialWaitsForMellanoxOFEDToSendAgain(t *testing.T) {
	for isOFED, want := range map[bool]time.Duration{false: 12 * time.Second, true: 22 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			network := testnet.Family(t, rdmasim.Profile{MellanoxOFED: isOFED})
			network.Sim.SetSilent(network.Addr(1), true)
			began := time.Now()
			err := network.Start(t, 0, transient).Put(t.Context(), lnet.Target{NID: network.NID(1), Portal: 1}, nil, lnet.PutOptions{})
			if took := time.Since(began).Truncate(time.Second); err == nil || took != want {
				t.Errorf("with OFED %v, the dial gave %v after %v; want a failure after %v", isOFED, err, took, want)
			}
		})
	}
}

func TestQuietPeersCostABusyOneNothing(t *testing.T) {
	callsBeside := func(quiet int) (calls uint64) {
		synctest.Test(t, func(t *testing.T) {
			network := testnet.Simulated(t, 1, 2+quiet)
			network.Sim.SetLink(rdmasim.Link{BytesPerSecond: 1e10, Delay: time.Microsecond})
			server, err := lnet.New(network.Config(0), lnet.WithFabric(network.Open), lnet.WithPartitions(1))
			must(t, err)
			defer func() { must(t, server.Close(t.Context())) }()
			for i := range quiet {
				must(t, pingFrom(t, network.Start(t, 2+i, transient), network.NID(0)))
			}
			busy := network.Start(t, 1, transient)
			must(t, pingFrom(t, busy, network.NID(0)))
			time.Sleep(time.Second)
			before := network.Sim.Calls()
			for range 200 {
				must(t, pingFrom(t, busy, network.NID(0)))
			}
			time.Sleep(time.Second)
			calls = network.Sim.Calls() - before
		})
		return calls
	}
	if alone, crowded := callsBeside(0), callsBeside(100); float64(crowded) > 1.03*float64(alone) {
		t.Errorf("%d posts and polls beside 100 quiet peers, want the %d that it takes alone", crowded, alone)
	}
}

func TestWarmTransfersNeedNoCommandToTheFirmware(t *testing.T) {
	for _, profile := range []rdmasim.Profile{rdmasim.MLX5, rdmasim.BnxtRE} {
		onFamily(t, profile, func(s *site) {
			client := s.clients[0]
			region := testnet.Alloc(s.t, client, lnet.MTU)
			for name, data := range map[string][]byte{"plain 4 KiB": make([]byte, 4096), "plain 16 KiB": make([]byte, 16<<10), "4 KiB": region[:4096], "1 MiB": region} {
				var before int
				for i := range 20 {
					if i == 10 {
						before = s.Sim.Commands()
					}
					testnet.Fill(data, i)
					must(s.t, client.Put(s.t.Context(), lnet.Target{NID: s.NID(0), Portal: 1}, data, lnet.PutOptions{Ack: true}))
					if synctest.Wait(); !bytes.Equal(s.sink[:len(data)], data) {
						s.t.Fatalf("%s, %s: the PUT is damaged", profile.Name, name)
					}
				}
				if commands := s.Sim.Commands() - before; commands > 0 || before == 0 {
					s.t.Errorf("%s, %s: %d commands at first and %d later, want some and then none", profile.Name, name, before, commands)
				}
			}
		})
	}
}

func TestARouterIsStillWarmAfterAnIdleTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const senders, size = 16, 64 << 10
		r := routed{Site: testnet.NewSite(t, 1), t: t}
		r.Sim.SetProfile(rdmasim.MLX5)
		r.router = r.StartWith(t, routerNIDs, []lnet.Option{lnet.WithPartitions(1)}, testnet.Routing)
		server := r.end(1, 1)
		_, err := server.Attach(1, lnet.Match{}, lnet.MD{Buffer: testnet.Alloc(t, server, size), Put: true, RemoteOffset: true}, func(lnet.Event) {})
		must(t, err)
		data := map[*lnet.Node][]byte{}
		for i := range senders {
			node := r.end(0, 1+i)
			data[node] = testnet.Alloc(t, node, size)
		}
		burst := func() (commands int) {
			before := r.Sim.Commands()
			for node, payload := range data {
				must(t, node.Put(t.Context(), lnet.Target{NID: endNID(1, 1), Portal: 1}, payload, lnet.PutOptions{Ack: true}))
				synctest.Wait()
			}
			return r.Sim.Commands() - before
		}

		burst()
		if windows := r.Sim.Live("window"); windows > 4 {
			t.Errorf("%d windows for one transfer at a time, want the connections to share them", windows)
		}
		time.Sleep(150 * time.Second)
		if commands := burst(); commands > 0 {
			t.Errorf("the next burst took %d commands to the firmware, want none", commands)
		}
	})
}

func TestASendersUnwrittenBufferShowsNothingOfAnothers(t *testing.T) {
	for _, profile := range []rdmasim.Profile{rdmasim.MLX5, rdmasim.BnxtRE} {
		for _, size := range []int{6000, 20_000, lnet.MTU} {
			synctest.Test(t, func(t *testing.T) {
				r := routed{Site: testnet.NewSite(t, 1), t: t}
				r.Sim.SetProfile(profile)
				r.router = r.Start(t, routerNIDs, testnet.Routing, func(c *lnet.Config) { c.Buffers.Large = 1 })
				honest, hostile, server := r.end(0, 1), r.end(0, 2), r.end(1, 1)
				r.putAll(honest, server, 1, size)()

				sink, writes := testnet.Pattern(size, 2), 0
				_, err := server.Attach(2, lnet.Match{}, lnet.MD{Buffer: sink, Put: true}, func(lnet.Event) {})
				must(t, err)
				r.Sim.SetFaults(rdmasim.Faults{LoseWrite: func() bool {
					writes++
					return writes == 1
				}})
				must(t, hostile.Put(t.Context(), lnet.Target{NID: endNID(1, 1), Portal: 2}, testnet.Pattern(size, 3), lnet.PutOptions{Ack: true}))
				if synctest.Wait(); !bytes.Equal(sink, make([]byte, size)) {
					t.Errorf("%s, %d bytes: the server got %x..., want zeroes", profile.Name, size, sink[:8])
				}
			})
		}
	}
}
