package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"runtime"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/nid"
)

const (
	maxRequestSize     = 2 * config.MaxFileSize // a file grows by a third in JSON
	maxOpenRequestSize = 64 * PageSize          // a NID takes under 64 bytes
)

// audience says who may call a route.
type audience int

const (
	administrators audience = iota
	anyUser                 // for a route that only reads
)

// reply writes the lines of an answer. Writing fails only if the caller has gone or has stopped reading.
type reply[Out any] struct{ w http.ResponseWriter }

func (r *reply[Out]) write(out Out) error { return json.NewEncoder(r.w).Encode(line[Out]{Value: &out}) }

// send writes a line that must not wait for the next. A failure also ends the request's context.
func (r *reply[Out]) send(out Out) {
	if r.write(out) == nil {
		_ = http.NewResponseController(r.w).Flush()
	}
}

func (r *reply[Out]) fail(err error) { _ = json.NewEncoder(r.w).Encode(line[Out]{Error: err.Error()}) }

// stream serves a route to the callers who may change the node.
func (r Endpoint[In, Out]) stream(mux *http.ServeMux, serve func(context.Context, In, func(Out)) error) {
	r.serve(mux, administrators, func(ctx context.Context, in In, reply *reply[Out]) error { return serve(ctx, in, reply.send) })
}

func (r Endpoint[In, Out]) serve(mux *http.ServeMux, who audience, serve func(context.Context, In, *reply[Out]) error) {
	limit := int64(maxRequestSize)
	if who == anyUser {
		limit = maxOpenRequestSize
	}
	mux.HandleFunc("POST "+string(r), func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		reply := &reply[Out]{w}
		if who == administrators && !callerOf(request.Context()).trusted {
			logRefusal(request.Context(), string(r), fs.ErrPermission)
			_, _ = io.CopyN(io.Discard, request.Body, limit) // or the caller sees a broken pipe, and not the reason
			w.WriteHeader(http.StatusForbidden)
			reply.fail(errDenied)
			return
		}
		var in In
		body, err := io.ReadAll(http.MaxBytesReader(w, request.Body, limit))
		if err == nil {
			err = json.Unmarshal(body, &in)
		}
		if err != nil {
			w.WriteHeader(http.StatusBadRequest)
			reply.fail(err)
			return
		}
		if err := serve(request.Context(), in, reply); err != nil {
			reply.fail(err)
		}
	})
}

// handle serves a route that has one answer.
func (r Endpoint[In, Out]) handle(mux *http.ServeMux, who audience, answer func(context.Context, In) (Out, error)) {
	r.serve(mux, who, func(ctx context.Context, in In, reply *reply[Out]) error {
		out, err := answer(ctx, in)
		if err != nil {
			return err
		}
		return reply.write(out)
	})
}

// snapshot serves what read returns to every local user.
func snapshot[Out any](mux *http.ServeMux, r Endpoint[struct{}, Out], read func() Out) {
	r.handle(mux, anyUser, func(context.Context, struct{}) (Out, error) { return read(), nil })
}

// command serves a route that has no answer. It logs what do says that it has changed, which may be something even if it fails.
func command[In any](mux *http.ServeMux, r Endpoint[In, struct{}], do func(In) (changes []string, err error)) {
	r.handle(mux, administrators, func(ctx context.Context, in In) (struct{}, error) {
		changes, err := do(in)
		if err == nil || len(changes) > 0 {
			logChanges(ctx, changes...)
		}
		if err != nil {
			logRefusal(ctx, string(r), err)
		}
		return struct{}{}, err
	})
}

// configure serves a route that changes the configuration.
func configure[In any](mux *http.ServeMux, r Endpoint[In, config.Report], a *Admin, read func(In) config.Change) {
	r.handle(mux, administrators, func(ctx context.Context, in In) (config.Report, error) {
		report, err := a.apply(ctx, read(in))
		if failure := errors.Join(err, report.Err()); failure != nil {
			logRefusal(ctx, string(r), failure)
		}
		return report, err
	})
}

// Limit ends a context at the request's timeout, with a cause that says what to do.
func (r PingRequest) Limit(ctx context.Context) (context.Context, context.CancelFunc) {
	silence := fmt.Errorf("%v is connected but gave no answer in %v; check that its LNet is not hung, or raise --timeout", r.To, r.Timeout)
	return context.WithTimeoutCause(ctx, r.Timeout, silence)
}

// timed serves a request with [lnet.Node.Ping] or [lnet.Node.Discover].
func timed(contact func(context.Context, nid.NID, lnet.PingOptions) (lnet.PingReply, error)) func(context.Context, PingRequest) (TimedReply, error) {
	return func(ctx context.Context, r PingRequest) (TimedReply, error) {
		ctx, cancel := r.Limit(ctx)
		defer cancel()
		began := time.Now()
		reply, err := contact(ctx, r.To, lnet.PingOptions{Source: r.Source, Gateway: r.Gateway})
		return TimedReply{reply, time.Since(began)}, err
	}
}

// NewHandler serves the routes for node. [NewAdmin] and [HandleDiagnosis] add the rest.
func NewHandler(node *lnet.Node) *http.ServeMux {
	mux := http.NewServeMux()
	Ping.handle(mux, administrators, timed(node.Ping))
	Discover.handle(mux, administrators, timed(node.Discover))
	snapshot(mux, Interfaces, node.Interfaces)
	snapshot(mux, Routes, node.Routes)
	Connections.serve(mux, anyUser, func(_ context.Context, _ struct{}, reply *reply[lnet.ConnectionInfo]) error {
		for _, c := range node.Connections() { // a line for each, which is encoded only when the caller reads
			if err := reply.write(c); err != nil {
				return err
			}
		}
		return nil
	})
	snapshot(mux, Stats, func() Counters {
		return Counters{node.Stats(), append([]lnet.LimitInfo{}, node.Limits()...), runtime.NumGoroutine(), node.Partitions()}
	})
	snapshot(mux, Activity, func() activity.Sample { return activity.OfNode(node) })
	turn := make(chan struct{}, 1)
	Bench.stream(mux, func(ctx context.Context, plan bench.Plan, send func(BenchUpdate)) error {
		// A bench that was interrupted needs a moment to remove its sessions.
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
