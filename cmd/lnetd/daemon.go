package main

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
)

// daemon is what the parts of a running 'serve' share.
type daemon struct {
	node       *lnet.Node
	log        *zap.Logger
	routes     *http.ServeMux         // of the control socket
	collectors []prometheus.Collector // from the parts started so far, for the metrics
}

// daemonPart is an optional part of 'serve', with flags of its own.
type daemonPart interface {
	register(*pflag.FlagSet)
	// options are for the node, which does not exist yet.
	options() []lnet.Option
	// start runs before the control socket opens, and stop before the node closes.
	start(context.Context, *daemon) (stop func() error, err error)
}
