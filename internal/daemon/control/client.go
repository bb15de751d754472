package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"syscall"
	"time"
)

// ErrNoDaemon says that nothing listens on the control socket.
var ErrNoDaemon = errors.New("no daemon is running")

// Client talks to a daemon.
type Client struct {
	path string
	http http.Client
}

// Dial returns a client, if a daemon listens at path.
func Dial(ctx context.Context, path string) (*Client, error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dialPatiently(ctx, path)
	}
	probe, err := dial(ctx, "", "")
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w at %s: start one with 'lnetd serve', or name its socket with --socket", ErrNoDaemon, path)
	case err != nil:
		return nil, fmt.Errorf("cannot reach the daemon: %w; check --socket, and the permissions of its folder", err)
	}
	peer, err := peerOf(probe)
	ours := err == nil && peer.isRootOrSelf()
	trusted := ours || path != temporarySocket() // anyone could have made the temporary folder
	if err := probe.Close(); err != nil || !trusted {
		return nil, errors.Join(err, fmt.Errorf("the socket %s belongs to another user: name yours with --socket", path))
	}
	return &Client{path, http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}, nil
}

// dialPatiently waits while other callers fill the socket's backlog, as a blocking connect would.
func dialPatiently(ctx context.Context, path string) (net.Conn, error) {
	const longest, gap = 10 * time.Second, time.Millisecond
	for began := time.Now(); ; time.Sleep(gap) {
		c, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if !errors.Is(err, syscall.EAGAIN) || time.Since(began) > longest {
			return c, err
		}
	}
}

// Stream calls a route, and passes each answer to receive.
func (r Endpoint[In, Out]) Stream(ctx context.Context, c *Client, in In, receive func(Out)) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://lnetd"+string(r), bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return c.explain(ctx, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusNotFound {
		return fmt.Errorf("the daemon at %s does not know %s: restart it with this version of lnetd", c.path, r)
	}
	for decoder := json.NewDecoder(response.Body); ; {
		var l line[Out]
		switch err := decoder.Decode(&l); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return c.explain(ctx, err)
		case l.Error != "":
			return errors.New(l.Error)
		case l.Value != nil:
			receive(*l.Value)
		}
	}
}

// Call calls a route that has one answer.
func (r Endpoint[In, Out]) Call(ctx context.Context, c *Client, in In) (out Out, err error) {
	err = r.Stream(ctx, c, in, func(answer Out) { out = answer })
	return out, err
}

func (c *Client) explain(ctx context.Context, err error) error {
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("the daemon at %s does not answer: check that it is not stopped", c.path)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("lost the daemon at %s: %w; read its log", c.path, err)
}
