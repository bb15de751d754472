package lnet_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestAnAnswerOutlastsAFlapOfTheOnlyLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 2)
		client, server := network.Start(t, 0), network.Start(t, 1)
		arrived := make(chan lnet.Event, 1)
		for _, node := range []*lnet.Node{client, server} {
			_, err := node.Attach(portal, lnet.Match{}, lnet.MD{Put: true, Threshold: 1}, func(e lnet.Event) { arrived <- e })
			must(t, err)
		}
		must(t, client.Put(t.Context(), target(network.NID(1), 0), nil, lnet.PutOptions{}))
		request := <-arrived
		synctest.Wait()

		down := errors.New("the link is down")
		network.Sim.SetSilent(network.Addr(1), true)
		server.SetLinkDown(down)
		if err := server.Put(t.Context(), target(network.NID(0), 0), nil, lnet.PutOptions{}); !errors.Is(err, down) {
			t.Errorf("a new request ended with %v", err)
		}
		time.AfterFunc(time.Second, func() {
			network.Sim.SetSilent(network.Addr(1), false)
			server.SetLinkDown(nil)
		})
		must(t, server.Put(t.Context(), request.ReplyTo(portal, 0), nil, lnet.PutOptions{Ack: true}))
		if answer := <-arrived; answer.Err != nil || answer.To.NID != network.NID(0) {
			t.Errorf("the client got %+v", answer)
		}
	})
}

func TestALinkLossUnderASendClosesOnlySoftRoCEsConnection(t *testing.T) {
	for name, softRoCE := range map[string]bool{"Soft-RoCE": true, "another device": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := testnet.Simulated(t, 1, 2)
				if softRoCE {
					network.Sim.SetProfile(rdmasim.RXE)
				}
				sender, receiver := network.Start(t, 0), network.Start(t, 1)
				_, err := receiver.Attach(portal, lnet.Match{}, lnet.MD{Put: true}, ignore)
				must(t, err)
				to := target(network.NID(1), 0)
				must(t, sender.Put(t.Context(), to, nil, lnet.PutOptions{Ack: true}))
				synctest.Wait()

				network.Sim.SetSilent(network.Addr(0), true)
				ended := make(chan error, 1)
				_, err = sender.StartPut(to, nil, lnet.PutOptions{Ack: true}, func(e lnet.Event) { ended <- e.Err })
				must(t, err)
				synctest.Wait()
				down := errors.New("the link is down")
				sender.SetLinkDown(down)
				time.Sleep(time.Second)
				network.Sim.SetSilent(network.Addr(0), false)
				sender.SetLinkDown(nil)
				if err := <-ended; softRoCE && !errors.Is(err, down) || !softRoCE && err != nil {
					t.Errorf("the PUT ended with %v; want the link's loss on Soft-RoCE, and success elsewhere", err)
				}
				must(t, sender.Put(t.Context(), to, nil, lnet.PutOptions{Ack: true}))
			})
		})
	}
}

func TestANodeFollowsItsAddressToAnotherDevice(t *testing.T) {
	for name, move := range map[string]func(*testnet.Network, *lnet.Node){
		"a bond fails over": func(n *testnet.Network, _ *lnet.Node) { n.Sim.FailOver(n.Addr(0), n.Addr(2)) },
		"only the host has news": func(n *testnet.Network, node *lnet.Node) {
			n.Sim.MoveAddress(n.Addr(0), n.Addr(2))
			node.SetLinkDown(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := testnet.Simulated(t, 1, 4)
				server, client := network.Start(t, 0), network.Start(t, 1)
				ping := func(from *lnet.Node) {
					_, err := from.Ping(t.Context(), network.NID(0), lnet.PingOptions{})
					must(t, err)
				}
				ping(client)
				server.SetLinkDown(nil)
				time.Sleep(time.Second)
				if failure := client.Connections()[0].LastFailure; failure != "" {
					t.Fatalf("news without a move ended a connection: %s", failure)
				}
				move(network, server)
				time.Sleep(time.Second)
				if client.Connections()[0].LastFailure == "" {
					t.Error("the connection on the old device is still open, want it ended")
				}
				ping(network.Start(t, 3))
				ping(client)
			})
		})
	}
}
