package quota

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// FitDescriptors lowers a number of connections to a fraction, such as 16 for a sixteenth, of the process's limit of descriptors.
func (s Size) FitDescriptors(fraction uint64) Size {
	var descriptors unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors) != nil || descriptors.Cur/fraction >= uint64(s.Limit) {
		return s
	}
	const fewest = 8
	limit := max(int(descriptors.Cur/fraction), fewest)
	return Size{Limit: limit, Share: max(limit*s.Share/s.Limit, fewest/2)}
}

// Conns bounds the connections of an [http.Server].
//
// A client at its share gives up its oldest idle connection for a new one, and is refused if it has none.
// At the limit, the client that has the most connections gives one up, so a newcomer always gets in.
type Conns[K comparable] struct {
	size    Size
	reached func()

	mu      sync.Mutex
	all     map[net.Conn]*conn[K]
	clients map[K][]*conn[K] // oldest first
}

type conn[K comparable] struct {
	net.Conn
	client K
	busy   bool
	cancel context.CancelFunc // ends its requests, also those that wait for a slot
}

// NewConns returns a table that calls reached when it closes or refuses a connection.
func NewConns[K comparable](size Size, reached func()) *Conns[K] {
	return &Conns[K]{size: size, reached: reached, all: map[net.Conn]*conn[K]{}, clients: map[K][]*conn[K]{}}
}

// Admit is for [http.Server.ConnContext]. It closes c, or another connection, if there is no room.
func (t *Conns[K]) Admit(ctx context.Context, c net.Conn, client K) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	if loser := t.add(&conn[K]{Conn: c, client: client, cancel: cancel}); loser != nil {
		loser.cancel()
		_ = loser.Close() // its server may have closed it
		t.reached()
	}
	return ctx
}

// add returns the connection that has to go, if any.
func (t *Conns[K]) add(c *conn[K]) (loser *conn[K]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	own := t.clients[c.client]
	if len(own) >= t.size.Share {
		loser = oldestIdle(own, c)
	} else if len(t.all) >= t.size.Limit {
		most := t.largestLocked()
		loser = oldestIdle(most, most[0])
	}
	t.all[c.Conn] = c
	t.clients[c.client] = append(own, c)
	if loser != nil {
		t.removeLocked(loser)
	}
	return loser
}

func oldestIdle[K comparable](conns []*conn[K], fallback *conn[K]) *conn[K] {
	for _, c := range conns {
		if !c.busy {
			return c
		}
	}
	return fallback
}

// largestLocked returns the connections of the client that has the most. Of equals it prefers one that has an idle connection.
func (t *Conns[K]) largestLocked() (most []*conn[K]) {
	for _, conns := range t.clients {
		losesLess := len(conns) == len(most) && oldestIdle(most, nil) == nil
		if len(conns) > len(most) || losesLess {
			most = conns
		}
	}
	return most
}

func (t *Conns[K]) removeLocked(c *conn[K]) {
	delete(t.all, c.Conn)
	t.clients[c.client] = slices.DeleteFunc(t.clients[c.client], func(other *conn[K]) bool { return other == c })
	if len(t.clients[c.client]) == 0 {
		delete(t.clients, c.client)
	}
}

// Track is for [http.Server.ConnState]. It ignores a connection that is not in the table.
func (t *Conns[K]) Track(nc net.Conn, state http.ConnState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.all[nc]
	if c == nil {
		return
	}
	c.busy = state == http.StateActive
	if state == http.StateClosed || state == http.StateHijacked {
		c.cancel()
		t.removeLocked(c)
	}
}
