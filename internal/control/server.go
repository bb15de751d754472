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
	"github.com/lnetd/lnetd/nid"
)

const maxRequestSize = 16 << 20

func (r Route[In, Out]) stream(mux *http.ServeMux, serve func(context.Context, In, func(Out)) error) {
	mux.HandleFunc("POST "+string(r), func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		// A write fails only if the command has gone, and that ends the context too.
		send := func(l line[Out]) {
			if json.NewEncoder(w).Encode(l) == nil {
				_ = http.NewResponseController(w).Flush()
			}
		}
		var in In
		body, err := io.ReadAll(http.MaxBytesReader(w, request.Body, maxRequestSize))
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
	r.handle(mux, func(context.Context, struct{}) (Out, error) { return read(), nil })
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
	AddPeer.handle(mux, func(_ context.Context, p lnet.PeerConfig) (struct{}, error) { return struct{}{}, node.AddPeer(p) })
	DeletePeer.handle(mux, func(_ context.Context, p lnet.PeerConfig) (struct{}, error) {
		return struct{}{}, node.DeletePeer(p.Primary, p.Others...)
	})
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
