package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

const (
	interfacePoll = 100 * time.Millisecond
	stopTimeout   = 4 * time.Second // for a bench to remove its sessions
)

type serveFlags struct {
	nodeFlags
	networks    string
	nids, allow []string
	accept      tcp.AcceptPolicy
	selftest    bool
	level       zapcore.Level
	parts       []daemonPart
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use: "serve", Short: "Run a node", Args: cobra.NoArgs,
		Long:    "Run a node until SIGTERM or SIGINT. With no network named, it is tcp on the first interface that is up.",
		Example: "  lnetd serve --selftest --networks 'o2ib(ib0),tcp(eth0)'",
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.serve(cmd.Context(), &f) },
	}
	flags := cmd.Flags()
	f.register(flags)
	f.parts = slices.Concat(a.diagnosisParts(), a.metricsParts())
	for _, part := range f.parts {
		part.register(flags)
	}
	flags.StringVar(&f.networks, "networks", "", "networks and their interfaces, as in 'o2ib(ib0),tcp(eth0)'")
	flags.StringArrayVar(&f.nids, "nid", nil, "a `NID` to take, whose address the host has; may be repeated")
	flags.StringArrayVar(&f.allow, "allow", nil, "a `RANGE` of NIDs that may connect and be tested against; may be repeated (default: all)")
	flags.TextVar(&f.accept, "accept", tcp.AcceptSecure, "which TCP source ports may connect: `secure` (below 1024), all or none")
	flags.BoolVar(&f.selftest, "selftest", false, "serve lnet_selftest, for 'lnetd bench' and 'lst'")
	flags.TextVar(&f.level, "log-level", zapcore.InfoLevel, "the least `level` to log: debug, info, warn or error")
	return cmd
}

func (f *serveFlags) nodeConfig() (config lnet.Config, err error) {
	var interfaces []lnet.Interface
	if f.networks != "" {
		if interfaces, err = lnet.ParseNetworks(f.networks); err != nil {
			return config, err
		}
	} else if len(f.nids) == 0 {
		interfaces = []lnet.Interface{{Net: nid.Net{Type: nid.TCP}}}
	}
	nids, err := expandRanges(f.nids...)
	for _, n := range nids {
		interfaces = append(interfaces, interfaceOf(n))
	}
	config = f.config(interfaces...)
	config.Accept = f.accept
	for _, text := range f.allow {
		ranges, rangeErr := nid.ParseRanges(text)
		config.Allow, err = append(config.Allow, ranges...), errors.Join(err, rangeErr)
	}
	return config, errors.Join(err, f.check())
}

func (a *app) newLogger(level zapcore.Level) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime = zapcore.ISO8601TimeEncoder
	encoder := zapcore.NewConsoleEncoder(format)
	if a.json {
		encoder = zapcore.NewJSONEncoder(format)
	}
	core := zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(a.log)), level)
	return zap.New(zapcore.NewSamplerWithOptions(core, time.Second, 10, 0))
}

// startNode waits up to the timeout for an interface that is missing, as one may be at boot.
func (a *app) startNode(ctx context.Context, config lnet.Config, log *zap.Logger, options ...lnet.Option) (*lnet.Node, error) {
	giveUp := time.After(a.timeout - 2*interfacePoll)
	for first := true; ; first = false {
		node, err := lnet.New(config, append(options, lnet.WithLogger(log))...)
		if !errors.Is(err, lnet.ErrNoInterface) {
			return node, err
		}
		if first {
			log.Info("waiting for an interface", zap.Stringer("timeout", a.timeout))
		}
		select {
		case <-time.After(interfacePoll):
		case <-giveUp:
			return nil, err
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (a *app) serve(ctx context.Context, f *serveFlags) (err error) {
	config, err := f.nodeConfig()
	if err != nil {
		return usageError{err}
	}
	hangups := make(chan os.Signal, 1) // from the start, since one that is not caught ends the process
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	log := a.newLogger(f.level)
	var options []lnet.Option
	for _, part := range f.parts {
		options = append(options, part.options()...)
	}
	node, err := a.startNode(ctx, config, log, options...)
	if err != nil {
		return err
	}
	afterwards := context.WithoutCancel(ctx)
	defer func() { err = errors.Join(err, node.Close(afterwards)) }()
	if f.selftest {
		selftest, err := bench.Serve(node, log)
		if err != nil {
			return err
		}
		defer func() {
			if err := selftest.Close(); err != nil {
				log.Warn("cannot stop selftest cleanly", zap.Error(err))
			}
		}()
	}
	d := &daemon{node: node, log: log, routes: control.NewHandler(node)}
	for _, part := range f.parts {
		stop, startErr := part.start(ctx, d)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	// The socket comes last, so a daemon that answers on it is ready.
	listener, err := control.Listen(a.socket)
	if err != nil {
		return err
	}
	requests, endRequests := context.WithCancelCause(afterwards)
	defer endRequests(nil)
	server := &http.Server{Handler: d.routes, ReadHeaderTimeout: a.timeout, BaseContext: func(net.Listener) context.Context { return requests }}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Info("ready", zap.Stringers("nids", node.NIDs()), zap.Bool("selftest", f.selftest), zap.String("socket", a.socket))
	err = d.run(ctx, hangups, failed)
	endRequests(errors.New("the daemon is stopping"))
	stopping, cancel := context.WithTimeout(afterwards, stopTimeout)
	defer cancel()
	if server.Shutdown(stopping) != nil {
		err = errors.Join(err, server.Close())
	}
	return err
}

// run keeps the service manager informed until it is time to stop.
func (d *daemon) run(ctx context.Context, hangups <-chan os.Signal, failed <-chan error) error {
	defer d.notifyStopping()
	for {
		d.notifyReady(fmt.Sprint("serving ", d.node.NIDs()))
		select {
		case <-hangups:
			d.notifyReloading()
			d.log.Info("nothing to reload: the daemon has no configuration file")
		case err := <-failed:
			return err
		case <-ctx.Done():
			d.log.Info("stopping")
			return nil
		}
	}
}
