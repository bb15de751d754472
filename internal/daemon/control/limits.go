package control

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/daemon/quota"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	// maxRequestTime bounds the wait for a request's turn and its body. For a caller who may only read, it bounds the answer too.
	maxRequestTime = 30 * time.Second
	// maxWriteStall is how long an answer waits for a caller that does not read it. An administrator's may be in a pager.
	maxWriteStall      = 5 * time.Second
	maxAdminWriteStall = 5 * time.Minute
	maxHeaderBytes     = 16 << 10
)

var (
	connectionLimit = lnd.Limit{Name: "control_connections", Effect: "local users have too many connections to the control socket, so some are closed"}
	requestLimit    = lnd.Limit{Name: "control_requests", Effect: "local users have too many commands in progress, so further ones wait"}
	stallLimit      = lnd.Limit{Name: "control_unread_answer", Effect: "a command has stopped reading its answer, so it is cut off"}

	errBusy = errors.New("the daemon has too many commands in progress: end some, or try again")
)

// requestKind sorts requests by their cost, so that costly ones do not hold up the others.
type requestKind int

const (
	plainRequest requestKind = iota
	listRequest              // lists all peers or all connections
	largeRequest             // has a large body, as an import may
	traceRequest             // lasts as long as its caller likes
	requestKinds
)

// allowance is what the callers of one class may take, together and each.
type allowance struct {
	connections        quota.Size
	descriptorFraction uint64                   // of the process's descriptors, which the connections may take
	requests           [requestKinds]quota.Size // a kind that is left out counts as plain
	writeStall         time.Duration
}

var (
	readerAllowance = allowance{
		connections:        quota.Size{Limit: 512, Share: 128},
		descriptorFraction: 32,
		requests:           [requestKinds]quota.Size{plainRequest: {Limit: 16, Share: 4}, listRequest: {Limit: 8, Share: 2}},
		writeStall:         maxWriteStall,
	}
	// A ping of many targets has a request for each. They are fewer than the connections, so that some are left for other kinds.
	adminAllowance = allowance{
		connections:        quota.Size{Limit: 2048, Share: 1024},
		descriptorFraction: 2,
		requests: [requestKinds]quota.Size{
			plainRequest: {Limit: 1024, Share: 512}, listRequest: {Limit: 16, Share: 8},
			largeRequest: {Limit: 4, Share: 2}, traceRequest: {Limit: 16, Share: 8},
		},
		writeStall: maxAdminWriteStall,
	}
)

// class holds the callers of one class to their allowance. They are told apart by user id.
type class struct {
	connections *quota.Conns[uint32]
	requests    [requestKinds]*quota.Slots[uint32]
	writeStall  time.Duration
}

// ServerOptions describes a server for the control socket.
type ServerOptions struct {
	// Timeout bounds the wait for a request's header.
	Timeout time.Duration
	// Log takes refused and failed commands. Audit takes the changes, so it must not drop lines for their rate.
	Log, Audit *zap.Logger
	Limits     lnd.LimitRecorder
	// AdminGroups may change the node, beside root and the daemon's own user.
	AdminGroups []uint32
}

// server knows who calls. Root is a class of its own, so that no other user can hold up its commands.
type server struct {
	ServerOptions
	routes                http.Handler
	root, admins, readers *class
	names                 *userNames
}

// NewServer returns a server for the control socket. Its requests end with ctx.
func NewServer(ctx context.Context, routes *http.ServeMux, o ServerOptions) *http.Server {
	return newServer(ctx, routes, o, peerOf)
}

func newServer(ctx context.Context, routes *http.ServeMux, o ServerOptions, identify func(net.Conn) (credentials, error)) *http.Server {
	s := &server{ServerOptions: o, routes: routes, names: newUserNames()}
	s.root, s.admins, s.readers = s.newClass(adminAllowance), s.newClass(adminAllowance), s.newClass(readerAllowance)
	return &http.Server{
		Handler: s, ReadHeaderTimeout: o.Timeout, IdleTimeout: o.Timeout, MaxHeaderBytes: maxHeaderBytes, ErrorLog: zap.NewStdLog(o.Log),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			who := s.newCaller(identify(c))
			return who.class.connections.Admit(context.WithValue(ctx, callerKey{}, who), c, who.user)
		},
		ConnState: func(c net.Conn, state http.ConnState) {
			for _, class := range []*class{s.root, s.admins, s.readers} {
				class.connections.Track(c, state)
			}
		},
	}
}

func (s *server) newClass(a allowance) *class {
	size := a.connections.FitDescriptors(a.descriptorFraction)
	c := &class{connections: quota.NewConns[uint32](size, s.reporter(connectionLimit)), writeStall: a.writeStall}
	for kind, size := range a.requests {
		if size == (quota.Size{}) {
			c.requests[kind] = c.requests[plainRequest]
		} else {
			c.requests[kind] = quota.NewSlots[uint32](size, s.reporter(requestLimit))
		}
	}
	return c
}

func (s *server) reporter(limit lnd.Limit) func() {
	return func() { s.Limits.LimitReached(limit, nid.NID{}) }
}

func kindOf(request *http.Request) requestKind {
	switch path := request.URL.Path; {
	case path == string(Primaries), path == string(Connections):
		return listRequest
	case request.ContentLength < 0 || request.ContentLength > maxOpenRequestSize:
		return largeRequest
	case path == string(Trace):
		return traceRequest
	}
	return plainRequest
}

func (s *server) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	who, deadline := callerOf(request.Context()), time.Now().Add(maxRequestTime)
	answer := &quota.StallWriter{ResponseWriter: w, Stall: who.class.writeStall, Reached: s.reporter(stallLimit)}
	defer func() { _ = answer.Extend() }() // the connection may be closed
	// The server clears this deadline once the body has been read.
	if http.NewResponseController(w).SetReadDeadline(deadline) != nil {
		return
	}
	waiting, cancel := context.WithDeadline(request.Context(), deadline)
	defer cancel()
	release, err := who.class.requests[kindOf(request)].Acquire(waiting, who.user)
	if err != nil {
		answer.WriteHeader(http.StatusServiceUnavailable)
		(&reply[struct{}]{answer}).fail(errBusy)
		return
	}
	defer release()
	if !who.trusted {
		answer.Deadline = deadline
	}
	s.routes.ServeHTTP(answer, request)
}
