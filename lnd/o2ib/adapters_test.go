package o2ib_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
)

// site is a server, at address 0, and two clients, on devices of one family.
type site struct {
	*testnet.Network
	t       *testing.T
	server  *lnet.Node
	clients [2]*lnet.Node
	sink    []byte

	mu     sync.Mutex
	events []lnd.Event // of the server's devices
}

func onFamily(t *testing.T, profile rdmasim.Profile, test func(*site), changes ...func(*lnet.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &site{Network: testnet.Family(t, profile), t: t}
		config := s.Config(0)
		for _, change := range changes {
			change(&config)
		}
		var err error
		s.server, err = lnet.New(config, lnet.WithFabric(s.Open), lnet.WithPartitions(2), lnet.WithObserver(s.observe))
		must(t, err)
		s.sink = testnet.Alloc(t, s.server, lnet.MTU)
		_, err = s.server.Attach(1, lnet.Match{}, lnet.MD{Buffer: s.sink, Put: true, Get: true, RemoteOffset: true}, func(lnet.Event) {})
		must(t, err)
		s.clients = [2]*lnet.Node{s.Start(t, 1), s.Start(t, 2)}
		test(s)
	})
}

func (s *site) observe(e lnd.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.FromDevice {
		s.events = append(s.events, e)
	}
}

// exchange writes size bytes to the server and reads them back.
func (s *site) exchange(client, size int) {
	s.t.Helper()
	to, data, back := lnet.Target{NID: s.NID(0), Portal: 1}, testnet.Pattern(size, size+client), make([]byte, size)
	must(s.t, s.clients[client].Put(s.t.Context(), to, data, lnet.PutOptions{Ack: true}))
	_, err := s.clients[client].Get(s.t.Context(), to, back, lnet.GetOptions{})
	must(s.t, err)
	if !bytes.Equal(back, data) {
		s.t.Fatalf("%d bytes came back changed", size)
	}
}

// connectionTo returns the server's view of a client.
func (s *site) connectionTo(client int) lnet.ConnectionInfo {
	synctest.Wait()
	all := s.server.Connections()
	return all[slices.IndexFunc(all, func(c lnet.ConnectionInfo) bool { return c.Peer.NID == s.NID(1+client) })]
}

func sharedReceives(c *lnet.Config) { c.Interfaces[0].SharedReceives = true }

func TestEachFamilyGetsKeysThatWork(t *testing.T) {
	wants := map[string]string{"mlx5": "window", "hfi1": "staged", "bnxt_re": "staged", "iwarp": "register", "rxe": "register"}
	for _, profile := range rdmasim.Profiles {
		t.Run(profile.Name, func(t *testing.T) {
			onFamily(t, profile, func(s *site) {
				for _, size := range []int{5000, 8193, lnet.MTU} {
					s.exchange(0, size)
				}
				if got := s.connectionTo(0).Keys; got != wants[profile.Name] {
					s.t.Errorf("the key mode is %s, want %s", got, wants[profile.Name])
				}
			}, sharedReceives)
		})
	}
}

func TestWindowsThatAreOnlyAdvertisedAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Family(t, rdmasim.BnxtRE)
		network.Start(t, 1)
		network.Keys = o2ib.KeysWindow
		_, err := network.Start(t, 0).Ping(t.Context(), network.NID(1), lnet.PingOptions{})
		if want := "has no memory windows"; !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("a ping gave %v, want %q", err, want)
		}
	})
}

func TestNoTransferWaitsForASlowDeregistration(t *testing.T) {
	for _, mode := range []o2ib.KeyMode{o2ib.KeysAuto, o2ib.KeysRegister, o2ib.KeysLasting} {
		t.Run(mode.String(), func(t *testing.T) {
			onFamily(t, rdmasim.HFI1, func(s *site) {
				s.exchange(0, 1)
				time.Sleep(time.Second)
				before, began := s.Sim.Live("registration"), time.Now()
				for i := range 50 {
					s.exchange(0, 5000+i*20_000)
				}
				if took := time.Since(began); took >= rdmasim.HFI1.DeregisterTime {
					s.t.Errorf("100 transfers took %v of virtual time, want less than one deregistration", took)
				}
				time.Sleep(11 * time.Second)
				if left := s.Sim.Live("registration") - before; left > 3 { // the sink's, and send buffers
					s.t.Errorf("%d more registrations remain once the load has gone, want the staging buffers freed", left)
				}
			}, func(c *lnet.Config) { c.Interfaces[0].Keys = mode })
		})
	}
}

func TestSharedBuffersOutlastTheirConnections(t *testing.T) {
	onFamily(t, rdmasim.MLX5, func(s *site) {
		for i := range 1200 { // more than the two shards have buffers
			s.exchange(i%2, 100)
			s.Sim.FailQueuePair(s.Addr(0), s.Addr(1+i%2))
			time.Sleep(2 * time.Second)
		}
	}, sharedReceives)
}

func TestAsynchronousEvents(t *testing.T) {
	for _, c := range []struct {
		event           string
		raise           func(*site)
		endsBothClients bool
	}{
		{"QP_FATAL", func(s *site) { s.Sim.FailQueuePair(s.Addr(0), s.Addr(1)) }, false},
		{"CQ_ERR", func(s *site) { s.Sim.Overrun(s.Addr(0), s.Addr(1)) }, false},
		{"DEVICE_FATAL", func(s *site) { s.Sim.FailDevice(s.Addr(0)) }, true},
	} {
		t.Run(c.event, func(t *testing.T) {
			onFamily(t, rdmasim.MLX5, func(s *site) {
				s.exchange(0, 100)
				s.exchange(1, 100)
				c.raise(s)
				time.Sleep(time.Millisecond)
				if got := s.connectionTo(0).LastFailure; !strings.Contains(got, c.event) {
					s.t.Errorf("the last failure is %q, want %s", got, c.event)
				}
				if other := s.connectionTo(1).LastFailure; (other != "") != c.endsBothClients {
					s.t.Errorf("the other client's last failure is %q, want one: %v", other, c.endsBothClients)
				}
				if len(s.events) != 1 || s.events[0].Name != c.event || !s.events[0].Failure || s.events[0].Local.Addr() != s.Addr(0) {
					s.t.Errorf("the events are %+v, want one %s at the server", s.events, c.event)
				}
				time.Sleep(5 * time.Second)
				s.exchange(0, lnet.MTU)
				s.exchange(1, lnet.MTU)
			})
		})
	}
}

func TestAFailedRequestGivesTheVendorsCode(t *testing.T) {
	onFamily(t, rdmasim.MLX5, func(s *site) {
		s.exchange(0, 100)
		time.Sleep(time.Second) // or the server's last send could be the one that fails
		s.Sim.SetFaults(rdmasim.Faults{FailRequest: 1})
		err := s.clients[0].Put(s.t.Context(), lnet.Target{NID: s.NID(0), Portal: 1}, nil, lnet.PutOptions{Ack: true})
		if want := fmt.Sprintf("vendor code %#x", rdmasim.VendorCode); !errors.Is(err, rdmasim.StatusNotReady) || !strings.Contains(err.Error(), want) {
			s.t.Errorf("a PUT gave %v, want its status and %q", err, want)
		}
	})
}
