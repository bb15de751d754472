package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/lnd/tcp"
)

const (
	interfacePoll = 100 * time.Millisecond
	stopTimeout   = 4 * time.Second // for a bench to remove its sessions
)

type serveFlags struct {
	nodeFlags
	networks    string
	nids, allow []string
	files       []string
	accept      tcp.AcceptPolicy
	selftest    bool
	level       zapcore.Level
	parts       []daemonPart
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use: "serve", Short: "Run a node", Args: cobra.NoArgs,
		Long:    "Run a node until SIGTERM or SIGINT. With no network named, it is tcp on the first interface that is up.\nSIGHUP reads the files of --config again.",
		Example: "  lnetd serve --selftest --networks 'o2ib(ib0),tcp(eth0)'",
		RunE: func(cmd *cobra.Command, _ []string) error {
			start, err := f.startup(a, cmd.Flags())
			if err != nil {
				return usageError{err}
			}
			return a.serve(cmd.Context(), &f, start)
		},
	}
	flags := cmd.Flags()
	f.register(flags)
	f.parts = slices.Concat(a.diagnosisParts(), a.metricsParts())
	for _, part := range f.parts {
		part.register(flags)
	}
	flags.StringVar(&f.networks, "networks", "", "networks and their interfaces, as in 'o2ib(ib0),tcp(eth0)'")
	flags.StringArrayVar(&f.files, "config", nil, "an lnet.conf, modprobe.d or lnet_routes.conf `FILE`; may be repeated")
	flags.StringArrayVar(&f.nids, "nid", nil, "a `NID` to take, whose address the host has; may be repeated")
	flags.StringArrayVar(&f.allow, "allow", nil, "a `RANGE` of NIDs that may connect and be tested against; may be repeated (default: all)")
	flags.TextVar(&f.accept, "accept", tcp.AcceptSecure, "which TCP source ports may connect: `secure` (below 1024), all or none")
	flags.BoolVar(&f.selftest, "selftest", false, "serve lnet_selftest, for 'lnetd bench' and 'lst'")
	flags.TextVar(&f.level, "log-level", zapcore.InfoLevel, "the least `level` to log: debug, info, warn or error")
	return cmd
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
func (a *app) startNode(ctx context.Context, start *startup, log *zap.Logger, options ...lnet.Option) (node *lnet.Node, kept config.Kept, err error) {
	giveUp := time.After(a.timeout - 2*interfacePoll)
	document, report := start.read()
	start.namesNets = document.NamesNets()
	for first := true; ; first = false {
		state, err := start.state(document, report, log)
		if err == nil {
			node, err = lnet.New(state.Node, append(options, lnet.WithLogger(log))...)
		}
		if !errors.Is(err, lnet.ErrNoInterface) {
			return node, state.Kept, err
		}
		if first {
			log.Info("waiting for an interface", zap.Stringer("timeout", a.timeout))
		}
		select {
		case <-time.After(interfacePoll):
		case <-giveUp:
			return nil, kept, err
		case <-ctx.Done():
			return nil, kept, err
		}
	}
}

func (a *app) serve(ctx context.Context, f *serveFlags, start *startup) (err error) {
	hangups := make(chan os.Signal, 1) // from the start, since one that is not caught ends the process
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	log := a.newLogger(f.level)
	var options []lnet.Option
	for _, part := range f.parts {
		options = append(options, part.options()...)
	}
	node, kept, err := a.startNode(ctx, start, log, options...)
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
	admin := control.NewAdmin(d.routes, node, kept, start.read)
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
	server := control.NewServer(requests, d.routes, a.timeout)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Info("ready", zap.Stringers("nids", node.NIDs()), zap.Bool("selftest", f.selftest), zap.String("socket", a.socket))
	err = d.run(ctx, hangups, failed, func() error { return start.reload(admin, log) })
	endRequests(errors.New("the daemon is stopping"))
	stopping, cancel := context.WithTimeout(afterwards, stopTimeout)
	defer cancel()
	if server.Shutdown(stopping) != nil {
		err = errors.Join(err, server.Close())
	}
	return err
}

// run keeps the service manager informed until it is time to stop.
func (d *daemon) run(ctx context.Context, hangups <-chan os.Signal, failed <-chan error, reload func() error) error {
	defer d.notifyStopping()
	for trouble := ""; ; {
		d.notifyReady(fmt.Sprint("serving ", d.node.NIDs(), trouble))
		select {
		case <-hangups:
			d.notifyReloading()
			trouble = ""
			if err := reload(); err != nil {
				d.log.Error("cannot reload, so the running configuration stays", zap.Error(err))
				first, _, _ := strings.Cut(err.Error(), "\n")
				trouble = "; the last reload failed: " + first
			}
		case err := <-failed:
			return err
		case <-ctx.Done():
			d.log.Info("stopping")
			return nil
		}
	}
}
