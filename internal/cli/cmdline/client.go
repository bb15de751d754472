package cmdline

import (
	"context"
	"errors"

	"github.com/lnetd/lnetd/internal/control"
)

// Ask calls a route that needs the daemon.
func Ask[In, Out any](ctx context.Context, a *App, route control.Route[In, Out], in In) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	client, err := control.Dial(ctx, a.Socket)
	if errors.Is(err, control.ErrNoDaemon) && !a.socketNamed { // a user with no daemon of their own may read the host's
		if system, systemErr := control.Dial(ctx, control.SystemSocket); systemErr == nil {
			client, err = system, nil
		}
	}
	if err != nil {
		return out, err
	}
	return route.Call(ctx, client, in)
}

// Daemon returns a client of the daemon, or nil and no error if none is running.
func (a *App) Daemon(ctx context.Context) (*control.Client, error) {
	client, err := control.Dial(ctx, a.Socket)
	if errors.Is(err, control.ErrNoDaemon) {
		return nil, nil
	}
	return client, err
}
