// Package daemon runs a node as a service. It wires the node to the control socket, selftest,
// metrics and tracing, reloads the configuration on SIGHUP, and keeps systemd informed.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/daemon/control"
)

const interfacePoll = 100 * time.Millisecond

// StopTimeout is how long a daemon that is stopping waits for requests to end, as for a bench to remove its sessions.
const StopTimeout = 4 * time.Second

// FlushTimeout is how long a daemon that has stopped waits for its log to be read.
const FlushTimeout = 2 * time.Second

// Options describes a daemon.
type Options struct {
	Startup Startup
	// Socket is the path of the control socket.
	Socket string
	// AdminGroups may change the node through it.
	AdminGroups []uint32
	// Timeout bounds the wait for an interface, and for a request's header.
	Timeout time.Duration
	// DrainTimeout bounds a router's drain before it stops. With 0 there is none.
	DrainTimeout time.Duration
	// Partitions is passed to [lnet.WithPartitions].
	Partitions int
	// BusyPoll adds [lnet.WithBusyPoll].
	BusyPoll bool
	// Selftest serves lnet_selftest.
	Selftest bool
	// Trace keeps the eBPF probes attached.
	Trace bool
	// Record is the folder of the flight recorder, or empty.
	Record  string
	Metrics Metrics
	Mesh    Mesh
}

type daemon struct {
	Options
	log, audit *zap.Logger
	node       *lnet.Node
	admin      *control.Admin
	routes     *http.ServeMux         // of the control socket
	collectors []prometheus.Collector // served with the node's metrics
	running    sync.WaitGroup         // the services' goroutines, which must end before the node closes
}

// Run starts a node and its services, and stops them when ctx ends. A router drains first.
func Run(ctx context.Context, logs *Log, o Options) (err error) {
	signal.Ignore(syscall.SIGPIPE)     // or the process would end with the reader of its log
	hangups := make(chan os.Signal, 1) // caught from the start, since SIGHUP would otherwise end the process
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	log := logs.ordinary
	d, diagnosis := &daemon{Options: o, log: log, audit: logs.audit}, newDiagnosis()
	options := []lnet.Option{lnet.WithLogger(log), lnet.WithPartitions(o.Partitions), lnet.WithObserver(diagnosis.observe)}
	if o.Metrics.Address != "" {
		options = append(options, lnet.WithLatencies())
	}
	if o.BusyPoll {
		options = append(options, lnet.WithBusyPoll())
	}
	if err := d.startNode(ctx, options); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.node.Close(context.WithoutCancel(ctx))) }()
	logs.queue.reportTo(monitor.Of(d.node))
	if o.Selftest {
		selftest, err := bench.Serve(d.node, log)
		if err != nil {
			return err
		}
		defer func() {
			if err := selftest.Close(); err != nil {
				log.Warn("cannot stop selftest cleanly", zap.Error(err))
			}
		}()
	}
	d.routes = control.NewHandler(d.node)
	d.admin = control.NewAdmin(d.routes, d.node, d.Startup.loaded.Kept, d.Startup.read)
	services, endServices := context.WithCancel(context.WithoutCancel(ctx)) // probes and traces go on during a drain
	defer func() {
		endServices()
		d.running.Wait()
		err = errors.Join(err, diagnosis.traceErr)
	}()
	d.running.Go(func() { d.watchKernel(services) })
	diagnosis.start(services, d)
	if o.Record != "" {
		stopRecorder, err := d.startRecorder(services, diagnosis)
		if err != nil {
			return err
		}
		defer stopRecorder()
	}
	control.HandleDiagnosis(d.routes, d.node, &diagnosis.feed, diagnosis.failedConnections, d.Record)
	if len(o.Mesh.Targets) > 0 {
		d.startMesh(services)
	}
	if o.Metrics.Address != "" {
		stopMetrics, startErr := d.serveMetrics(services)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, stopMetrics()) }()
	}
	// The socket comes last, so a daemon that answers on it is ready.
	return d.serveControl(ctx, hangups)
}

// startNode waits up to the timeout for an interface that is missing, as one may be at boot.
func (d *daemon) startNode(ctx context.Context, options []lnet.Option) error {
	giveUp := time.After(d.Timeout - 2*interfacePoll)
	change := d.Startup.read()
	d.Startup.namesNets = change.Document.NamesNets()
	for first := true; ; first = false {
		state, err := d.Startup.state(change, d.log)
		if err == nil && change.Document.DefaultNet && !d.Startup.namesNets {
			err = checkDefaultNet(&state.Node)
		}
		if err == nil {
			d.moveNear(state.Node.Interfaces)
			d.node, err = lnet.New(state.Node, options...)
		}
		if !errors.Is(err, lnet.ErrNoInterface) {
			d.Startup.loaded = state
			return err
		}
		if first {
			d.log.Info("waiting for an interface", zap.Stringer("timeout", d.Timeout))
		}
		select {
		case <-time.After(interfacePoll):
		case <-giveUp:
			return err
		case <-ctx.Done():
			return err
		}
	}
}

// serveControl answers on the control socket until ctx ends.
func (d *daemon) serveControl(ctx context.Context, hangups <-chan os.Signal) error {
	listener, err := control.Listen(d.Socket)
	if err != nil {
		return err
	}
	afterwards := context.WithoutCancel(ctx)
	requests, endRequests := context.WithCancelCause(afterwards)
	server := control.NewServer(requests, d.routes, control.ServerOptions{Timeout: d.Timeout, Log: d.log, Audit: d.audit, Limits: monitor.Of(d.node), AdminGroups: d.AdminGroups})
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	d.log.Info("ready", zap.Stringers("nids", d.node.NIDs()), zap.Bool("selftest", d.Selftest), zap.String("socket", d.Socket))
	err = d.supervise(ctx, hangups, failed)
	endRequests(errors.New("the daemon is stopping"))
	stopping, cancel := context.WithTimeout(afterwards, StopTimeout)
	defer cancel()
	if server.Shutdown(stopping) != nil {
		err = errors.Join(err, server.Close())
	}
	return err
}

// supervise keeps the service manager informed until it is time to stop, and a router has drained.
func (d *daemon) supervise(ctx context.Context, hangups <-chan os.Signal, failed <-chan error) error {
	for trouble := ""; ; {
		d.notify(systemd.SdNotifyReady, fmt.Sprint("STATUS=serving ", d.node.NIDs(), trouble))
		select {
		case <-hangups:
			d.notify(systemd.SdNotifyReloading, systemd.SdNotifyMonotonicUsec()) // the time ties the message to its signal
			trouble = ""
			if err := d.Startup.reload(d.admin, d.log); err != nil {
				d.log.Error("cannot reload, so the running configuration stays", zap.Error(err))
				first, _, _ := strings.Cut(err.Error(), "\n")
				trouble = "; the last reload failed: " + first
			}
		case err := <-failed:
			d.notify(systemd.SdNotifyStopping)
			return err
		case <-ctx.Done():
			d.audit.Info("stopping")
			d.leaveService()
			return nil
		}
	}
}

// notify tells the service manager, if there is one, about the daemon's state.
func (d *daemon) notify(states ...string) {
	if _, err := systemd.SdNotify(false, strings.Join(states, "\n")); err != nil {
		d.log.Warn("cannot notify the service manager", zap.Error(err))
	}
}
