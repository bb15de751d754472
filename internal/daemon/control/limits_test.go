package control

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

const (
	root     = 0
	stranger = 60000 // and the users above it
)

// crowd opens connections as a user, and sends text on each.
func (s *testServer) crowd(t *testing.T, user uint32, count int, text string) {
	for range count {
		c := s.dial(user)
		_, _ = io.WriteString(c, text) // the connection may be refused
		t.Cleanup(func() { _ = c.Close() })
		synctest.Wait()
	}
}

func (s *testServer) wantLookupAfter(t *testing.T, user uint32, want time.Duration) {
	t.Helper()
	began := time.Now()
	_, err := FindPeers.Call(t.Context(), s.client(user), []nid.NID{madeUpPeer.Primary})
	if err != nil || time.Since(began) != want {
		t.Errorf("user %d got %v after %v, want an answer after %v", user, err, time.Since(began), want)
	}
}

func TestUsersWhoHoldConnectionsKeepNobodyOut(t *testing.T) {
	const withoutBody = "POST /v1/peers/find HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n"
	synctest.Test(t, func(t *testing.T) {
		s := serveTable(t, new(madeUpTable))
		size := readerAllowance.connections.FitDescriptors(readerAllowance.descriptorFraction)
		s.crowd(t, stranger, 2*size.Share, withoutBody)
		s.wantLookupAfter(t, stranger+1, 0)
		for user := range uint32(8) {
			s.crowd(t, stranger+2+user, size.Share, withoutBody)
		}
		s.wantLookupAfter(t, root, 0)
		if open := s.open.Load(); open > int64(size.Limit)+1 {
			t.Errorf("%d connections are open, want at most %d and root's", open, size.Limit)
		}
		time.Sleep(maxRequestTime + time.Minute)
		synctest.Wait()
		if open := s.open.Load(); open != 0 {
			t.Errorf("%d connections are still open, want none", open)
		}
		s.wantReached(t, connectionLimit, requestLimit)
	})
}

func TestAStreamLastsWhileItIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ticks Endpoint[struct{}, int] = "/ticks"
		routes, ended := http.NewServeMux(), make(chan time.Time, 2)
		ticks.stream(routes, func(ctx context.Context, _ struct{}, send func(int)) error {
			for i := 0; i < 3 && ctx.Err() == nil; i++ {
				send(i)
				time.Sleep(2 * maxAdminWriteStall)
			}
			ended <- time.Now()
			return ctx.Err()
		})
		s, got := serveRoutes(t, routes), ""
		testnet.Must(t, ticks.Stream(t.Context(), s.client(root), struct{}{}, func(i int) { got += fmt.Sprint(i) }))
		began := <-ended
		s.crowd(t, root, 1, "POST /ticks HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
		if took := (<-ended).Sub(began); got != "012" || took != 3*maxAdminWriteStall {
			t.Errorf("a reader got %q, and a stream that was not read ended after %v; want 012 and %v", got, took, 3*maxAdminWriteStall)
		}
		s.wantReached(t, stallLimit)
	})
}

func TestADeniedCommandIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		routes := http.NewServeMux()
		command(routes, ResetStats, func(struct{}) ([]string, error) { return []string{"reset"}, nil })
		s := serveRoutes(t, routes)
		if _, err := ResetStats.Call(t.Context(), s.client(stranger), struct{}{}); err == nil || !strings.Contains(err.Error(), "permission denied") {
			t.Errorf("got %v, want permission denied", err)
		}
		lines := s.log.All()
		if len(lines) != 1 || lines[0].Message != "refused a command" || lines[0].ContextMap()["uid"] != uint32(stranger) {
			t.Errorf("the log has %v, want one refusal of user %d", lines, stranger)
		}
	})
}
