package cmdline

import (
	"context"
	"errors"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/nid"
)

// Ask calls a route that needs the daemon, and has one answer.
func Ask[In, Out any](ctx context.Context, a *App, route control.Endpoint[In, Out], in In) (out Out, err error) {
	answers, err := AskAll(ctx, a, route, in)
	if len(answers) > 0 {
		out = answers[0]
	}
	return out, err
}

// AskAll calls a route that needs the daemon, and collects its answers.
func AskAll[In, Out any](ctx context.Context, a *App, route control.Endpoint[In, Out], in In) (answers []Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	client, err := control.Dial(ctx, a.Socket)
	if errors.Is(err, control.ErrNoDaemon) && !a.socketNamed { // a user with no daemon of their own may read the host's
		if system, systemErr := control.Dial(ctx, control.SystemSocket); systemErr == nil {
			client, err = system, nil
		}
	}
	if err != nil {
		return nil, err
	}
	err = route.Stream(ctx, client, in, func(answer Out) { answers = append(answers, answer) })
	return answers, err
}

// Daemon returns a client of the daemon, or nil and no error if none is running.
func (a *App) Daemon(ctx context.Context) (*control.Client, error) {
	client, err := control.Dial(ctx, a.Socket)
	if errors.Is(err, control.ErrNoDaemon) {
		return nil, nil
	}
	return client, err
}

// Sender is [App.Daemon] for a command that sends. It passes over a daemon that has no net, such as one that only exports metrics.
func (a *App) Sender(ctx context.Context) (*control.Client, error) {
	client, err := a.Daemon(ctx)
	if client == nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	interfaces, err := control.Interfaces.Call(ctx, client, struct{}{})
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(interfaces, func(i lnet.InterfaceInfo) bool { return i.NID != nid.Loopback() }) {
		return nil, nil
	}
	return client, nil
}
