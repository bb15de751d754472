package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testnet"
	"github.com/lnetd/lnetd/nid"
)

// pipes is a listener whose callers have no credentials, so they may only read.
type pipes chan net.Conn

func (p pipes) Addr() net.Addr { return &net.UnixAddr{} }

func (p pipes) Close() error {
	close(p)
	return nil
}

func (p pipes) Accept() (net.Conn, error) {
	if c, open := <-p; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) dial(context.Context, string, string) (net.Conn, error) {
	caller, server := net.Pipe()
	p <- server
	return caller, nil
}

// madeUpTable has peers that are all alike, and counts the reading of them.
type madeUpTable struct {
	Node
	size             int
	walking, yielded atomic.Int64
}

var madeUpPeer = lnet.PeerInfo{Primary: nid.MustParse("192.0.2.1@tcp"), NIs: make([]lnet.PeerNIInfo, 1)}

func (m *madeUpTable) Peer(nid.NID) (lnet.PeerInfo, bool) { return madeUpPeer, true }

func (m *madeUpTable) AllPeers() iter.Seq[lnet.PeerInfo] {
	return func(yield func(lnet.PeerInfo) bool) {
		m.walking.Add(1)
		defer m.walking.Add(-1)
		for range m.size {
			m.yielded.Add(1)
			if !yield(madeUpPeer) {
				return
			}
		}
	}
}

func serveTable(t *testing.T, table *madeUpTable) (pipes, *Client) {
	t.Helper()
	routes, listener := http.NewServeMux(), make(pipes)
	handlePeers(routes, table)
	server := NewServer(t.Context(), routes, time.Minute)
	go func() { _ = server.Serve(listener) }() // it ends with the server's Close
	t.Cleanup(func() { testnet.Must(t, server.Close()) })
	return listener, &Client{http: http.Client{Transport: &http.Transport{DialContext: listener.dial, DisableKeepAlives: true}}}
}

func TestCallersThatNeverReadCostLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers, mostPeersEach = 40, 32 // what fits the server's buffers
		table := &madeUpTable{size: 50_000}
		listener, client := serveTable(t, table)
		for range callers {
			c, err := listener.dial(t.Context(), "", "")
			testnet.Must(t, err)
			_, err = io.WriteString(c, "POST /v1/peers HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
			testnet.Must(t, err)
		}
		synctest.Wait()
		if walking := table.walking.Load(); walking != maxListers {
			t.Errorf("%d listings are in progress, want %d", walking, maxListers)
		}
		began := time.Now()
		_, err := FindPeers.Call(t.Context(), client, []nid.NID{madeUpPeer.Primary})
		if err != nil || time.Since(began) > 0 {
			t.Errorf("a lookup gave %v after %v, want an answer at once", err, time.Since(began))
		}
		time.Sleep(callers / maxListers * maxWriteStall)
		synctest.Wait()
		if walking := table.walking.Load(); walking != 0 {
			t.Errorf("%d listings are in progress, want all cut off", walking)
		}
		if yielded := table.yielded.Load(); yielded > callers*mostPeersEach {
			t.Errorf("%d peers were read, want at most %d", yielded, callers*mostPeersEach)
		}
	})
}

func TestAStreamedListIsTheReleasedLine(t *testing.T) {
	for _, peers := range [][]lnet.PeerInfo{nil, {madeUpPeer}, slices.Repeat([]lnet.PeerInfo{madeUpPeer}, 100)} {
		_, client := serveTable(t, &madeUpTable{size: len(peers)})
		response, err := client.http.Post("http://lnetd"+string(Peers), "", strings.NewReader("{}"))
		testnet.Must(t, err)
		got, err := io.ReadAll(response.Body)
		testnet.Must(t, errors.Join(err, response.Body.Close()))
		want, err := json.Marshal(line[[]lnet.PeerInfo]{Value: &peers})
		testnet.Must(t, err)
		if string(got) != string(want)+"\n" {
			t.Errorf("%d peers gave %s, want %s", len(peers), got, want)
		}
	}
}

func TestAPageIsBounded(t *testing.T) {
	_, client := serveTable(t, new(madeUpTable))
	longest := nid.MustParse("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff@tcp65535")
	if _, err := FindPeers.Call(t.Context(), client, slices.Repeat([]nid.NID{longest}, PageSize)); err != nil {
		t.Errorf("a full page gave %v, want an answer", err)
	}
	_, err := FindPeers.Call(t.Context(), client, slices.Repeat([]nid.NID{longest}, PageSize+1))
	if err == nil || !strings.Contains(err.Error(), "at most 256") {
		t.Errorf("more than a page gave %v, want the limit named", err)
	}
}
