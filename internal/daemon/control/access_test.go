package control

import (
	"context"
	"iter"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// pipes is a listener without sockets.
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

// testServer serves callers who say which user they are.
type testServer struct {
	listener pipes
	log      *observer.ObservedLogs
	open     atomic.Int64 // connections
	reached  sync.Map     // of limits
}

type userConn struct {
	net.Conn
	user   uint32
	closed func()
}

func (c *userConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (s *testServer) dial(user uint32) net.Conn {
	caller, server := net.Pipe()
	s.open.Add(1)
	s.listener <- &userConn{server, user, sync.OnceFunc(func() { s.open.Add(-1) })}
	return caller
}

func (s *testServer) client(user uint32) *Client {
	dial := func(context.Context, string, string) (net.Conn, error) { return s.dial(user), nil }
	return &Client{http: http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

func (s *testServer) LimitReached(limit lnd.Limit, _ nid.NID) { s.reached.Store(limit, true) }

func (s *testServer) wantReached(t *testing.T, limits ...lnd.Limit) {
	t.Helper()
	for _, limit := range limits {
		if _, reached := s.reached.Load(limit); !reached {
			t.Errorf("%s was not reported", limit.Name)
		}
	}
}

func serveRoutes(t *testing.T, routes *http.ServeMux) *testServer {
	t.Helper()
	core, lines := observer.New(zap.InfoLevel)
	s := &testServer{listener: make(pipes), log: lines}
	options := ServerOptions{Timeout: time.Minute, Log: zap.New(core), Audit: zap.New(core), Limits: s}
	server := newServer(t.Context(), routes, options, func(c net.Conn) (credentials, error) { return credentials{user: c.(*userConn).user}, nil })
	go func() { _ = server.Serve(s.listener) }() // it ends with the server's Close
	t.Cleanup(func() { testnet.Must(t, server.Close()) })
	return s
}

func serveTable(t *testing.T, table *madeUpTable) *testServer {
	t.Helper()
	routes := http.NewServeMux()
	handlePeers(routes, table)
	return serveRoutes(t, routes)
}

func TestCallersThatNeverReadCostLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const users, callers, mostPeersEach = 5, 15, 512 // the last is what fits the server's buffers
		table := &madeUpTable{size: 50_000}
		s, size := serveTable(t, table), readerAllowance.requests[listRequest]
		for user := range uint32(users) {
			s.crowd(t, stranger+user, callers/users, "POST /v1/peers/primaries HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
			if walking, want := int(table.walking.Load()), min(int(user+1)*size.Share, size.Limit); walking != want {
				t.Errorf("%d listings are in progress, want %d", walking, want)
			}
		}
		s.wantLookupAfter(t, stranger+users, 0)
		time.Sleep(callers * maxWriteStall)
		synctest.Wait()
		if walking := table.walking.Load(); walking != 0 {
			t.Errorf("%d listings are in progress, want all cut off", walking)
		}
		if yielded := table.yielded.Load(); yielded > callers*mostPeersEach {
			t.Errorf("%d peers were read, want at most %d", yielded, callers*mostPeersEach)
		}
	})
}

func TestAPageIsBounded(t *testing.T) {
	client := serveTable(t, new(madeUpTable)).client(stranger)
	longest := nid.MustParse("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff@tcp65535")
	if _, err := FindPeers.Call(t.Context(), client, slices.Repeat([]nid.NID{longest}, PageSize)); err != nil {
		t.Errorf("a full page gave %v, want an answer", err)
	}
	_, err := FindPeers.Call(t.Context(), client, slices.Repeat([]nid.NID{longest}, PageSize+1))
	if err == nil || !strings.Contains(err.Error(), "at most 256") {
		t.Errorf("more than a page gave %v, want the limit named", err)
	}
}

func TestOnlyANamedGroupIsTrusted(t *testing.T) {
	own := uint32(os.Getegid())
	member := credentials{user: stranger, groups: []uint32{own}}
	if member.mayAdminister(nil) || member.mayAdminister([]uint32{own + 1}) || !member.mayAdminister([]uint32{own}) {
		t.Error("want a member of the daemon's group trusted if that group is named, and only then")
	}
}
