package engine_test

import (
	"errors"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
)

func TestDeletingAPeerDisturbsNeitherItsConnectionNorItsMessages(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		a, b := network.Start(t, 0, testnet.Transient), network.Start(t, 1, testnet.Transient)
		testnet.Must(t, b.SetLazy(testnet.Portal, true))
		results := make(chan error, 2)
		for bits := range uint64(2) {
			_, err := a.StartPut(testnet.Target(network.NID(1), bits), nil, lnet.PutOptions{Ack: true, Timeout: time.Hour}, func(e lnet.Event) { results <- e.Err })
			testnet.Must(t, err)
		}
		testnet.Eventually(t, "both PUTs have left", func() bool { return a.Stats().Sent.Put == 2 })
		testnet.Must(t, a.DeletePeer(network.NID(1)))
		if _, known := a.Peer(network.NID(1)); known {
			t.Error("the peer is still listed, want it gone")
		}
		testnet.Attach(t, b, 0, lnet.MD{Put: true})
		testnet.Must(t, <-results)
		if p, known := a.Peer(network.NID(1)); !known || !p.NIs[0].Connected {
			t.Errorf("after its ACK the peer is %+v, want it known and connected", p)
		}
		testnet.Must(t, a.DeletePeer(network.NID(1)))
		testnet.Must(t, b.Close(t.Context()))
		err := <-results
		if lost, ok := errors.AsType[*lnet.ConnError](err); !ok || lost.Stage != lnd.StageEstablished {
			t.Errorf("the PUT that still waited ended with %v, want the loss of its connection", err)
		}
	})
}
