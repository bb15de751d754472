package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

const (
	maxRequestSize     = 2 * config.MaxFileSize // a file grows by a third in JSON
	maxOpenRequestSize = 1 << 10
)

// stream serves a route to the callers who may change the node.
func (r Route[In, Out]) stream(mux *http.ServeMux, serve func(context.Context, In, func(Out)) error) {
	r.serve(mux, false, serve)
}

// open serves a route that only reads to every local user.
func (r Route[In, Out]) open(mux *http.ServeMux, read func() (Out, error)) {
	r.serve(mux, true, func(_ context.Context, _ In, send func(Out)) error {
		out, err := read()
		if err == nil {
			send(out)
		}
		return err
	})
}

func (r Route[In, Out]) serve(mux *http.ServeMux, open bool, serve func(context.Context, In, func(Out)) error) {
	limit := int64(maxRequestSize)
	if open {
		limit = maxOpenRequestSize
	}
	mux.HandleFunc("POST "+string(r), func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		// A write fails only if the command has gone, and that ends the context too.
		send := func(l line[Out]) {
			if json.NewEncoder(w).Encode(l) == nil {
				_ = http.NewResponseController(w).Flush()
			}
		}
		if !open && !isTrusted(request.Context()) {
			_, _ = io.CopyN(io.Discard, request.Body, limit) // or the caller sees a broken pipe, and not the reason
			w.WriteHeader(http.StatusForbidden)
			send(line[Out]{Error: errDenied.Error()})
			return
		}
		var in In
		body, err := io.ReadAll(http.MaxBytesReader(w, request.Body, limit))
		if err == nil {
			err = json.Unmarshal(body, &in)
		}
		if err != nil {
			w.WriteHeader(http.StatusBadRequest)
		} else {
			err = serve(request.Context(), in, func(out Out) { send(line[Out]{Value: &out}) })
		}
		if err != nil {
			send(line[Out]{Error: err.Error()})
		}
	})
}

func (r Route[In, Out]) handle(mux *http.ServeMux, serve func(context.Context, In) (Out, error)) {
	r.stream(mux, func(ctx context.Context, in In, send func(Out)) error {
		out, err := serve(ctx, in)
		if err == nil {
			send(out)
		}
		return err
	})
}

func snapshot[Out any](mux *http.ServeMux, r Route[struct{}, Out], read func() Out) {
	r.open(mux, func() (Out, error) { return read(), nil })
}

// command serves a route that has no answer.
func command[In any](mux *http.ServeMux, r Route[In, struct{}], do func(In) error) {
	r.handle(mux, func(_ context.Context, in In) (struct{}, error) { return struct{}{}, do(in) })
}

// Contact is [lnet.Node.Ping] or [lnet.Node.Discover].
type Contact func(context.Context, nid.NID, lnet.PingOptions) (lnet.PingReply, error)

// Do carries out a request.
func (contact Contact) Do(ctx context.Context, r PingRequest) (lnet.PingReply, error) {
	silence := fmt.Errorf("%v is connected but gave no answer in %v; check that its LNet is not hung, or raise --timeout", r.To, r.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, r.Timeout, silence)
	defer cancel()
	return contact(ctx, r.To, lnet.PingOptions{Source: r.Source})
}

// NewHandler serves the routes for node. The daemon's optional parts add theirs.
func NewHandler(node *lnet.Node) *http.ServeMux {
	mux := http.NewServeMux()
	Ping.handle(mux, Contact(node.Ping).Do)
	Discover.handle(mux, Contact(node.Discover).Do)
	snapshot(mux, Interfaces, node.Interfaces)
	snapshot(mux, Peers, node.Peers)
	snapshot(mux, Connections, node.Connections)
	snapshot(mux, Stats, func() Counters { return Counters{node.Stats(), runtime.NumGoroutine()} })
	turn := make(chan struct{}, 1)
	Bench.stream(mux, func(ctx context.Context, plan bench.Plan, send func(BenchUpdate)) error {
		// One that was interrupted needs a moment to remove its sessions.
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-time.After(min(plan.Timeout, 4*time.Second) + time.Millisecond):
			return errors.New("the daemon is running another bench, and two would spoil each other's figures: wait for it to end")
		}
		return bench.Run(ctx, node, plan, bench.Observer{
			Progress: func(r bench.Result) { send(BenchUpdate{Result: r}) },
			Result:   func(r bench.Result) { send(BenchUpdate{Final: true, Result: r}) },
		})
	})
	return mux
}
