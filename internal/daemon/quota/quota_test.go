package quota

import (
	"context"
	"net"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type namedConn struct {
	net.Conn
	name   string
	closed *[]string
}

func (c *namedConn) Close() error {
	*c.closed = append(*c.closed, c.name)
	return nil
}

func TestWhichConnectionGoes(t *testing.T) {
	var closed []string
	reached, conns, contexts := 0, map[string]net.Conn{}, map[string]context.Context{}
	table := NewConns[byte](Size{Limit: 4, Share: 3}, func() { reached++ })
	connect := func(state http.ConnState, names ...string) {
		for _, name := range names {
			conns[name] = &namedConn{name: name, closed: &closed}
			contexts[name] = table.Admit(t.Context(), conns[name], name[0])
			table.Track(conns[name], state)
		}
	}
	connect(http.StateActive, "a1")
	connect(http.StateIdle, "a2")
	connect(http.StateActive, "a3", "a4") // replaces the idle one
	connect(http.StateActive, "a5")       // finds none idle
	connect(http.StateActive, "b1", "c1") // the second takes from the client with the most
	if want := []string{"a2", "a5", "a1"}; !slices.Equal(closed, want) || reached != len(want) {
		t.Errorf("closed %v with %d reports, want %v", closed, reached, want)
	}
	for name, c := range conns {
		if ended := contexts[name].Err() != nil; ended != slices.Contains(closed, name) {
			t.Errorf("the requests of %s have ended: %v", name, ended)
		}
		table.Track(c, http.StateClosed)
	}
	if len(table.all)+len(table.clients) != 0 {
		t.Errorf("%d connections of %d clients are left, want none", len(table.all), len(table.clients))
	}
}

func TestAClientWaitsOnlyForTheSharesOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hold = 5 * time.Second
		reached := make(chan struct{}, 1000)
		slots := NewSlots[string](Size{Limit: 4, Share: 2}, func() { reached <- struct{}{} })
		ctx, cancel := context.WithCancel(t.Context())
		crowd := func(client string) {
			for range 100 {
				go func() {
					if release, err := slots.Acquire(ctx, client); err == nil {
						time.Sleep(hold)
						release()
					}
				}()
			}
			synctest.Wait()
		}
		wantWait := func(want time.Duration) {
			t.Helper()
			began := time.Now()
			release, err := slots.Acquire(ctx, "modest")
			if err != nil || time.Since(began) != want {
				t.Fatalf("got %v after %v, want a slot after %v", err, time.Since(began), want)
			}
			release()
		}
		crowd("greedy")
		wantWait(0)
		if len(reached) != 0 {
			t.Error("a short wait counts as a reached limit")
		}
		crowd("greedy too")
		wantWait(hold)
		cancel()
		time.Sleep(2 * hold)
		synctest.Wait()
		if len(slots.clients) != 0 || len(reached) != 197 {
			t.Errorf("%d clients are left after %d reports, want 0 and 197", len(slots.clients), len(reached))
		}
	})
}
