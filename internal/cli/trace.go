package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/diag/trace"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
)

const maxTracePorts = 64

type traceFlags struct {
	duration time.Duration
	peers    []string
	ports    []int
	failures bool
}

func (a *app) traceCommand() *cobra.Command {
	var f traceFlags
	cmd := &cobra.Command{
		Use: "trace", Short: "Show this host's connection events as they happen, kernel LNet's too", Args: cobra.NoArgs,
		Long: `Show each step of each LNet connection of this host, the kernel's as well as lnetd's,
then each connection's timeline, and at the end a summary by peer and cause. The
kernel's view needs root. A running daemon adds its own, which has LNet's reasons.`,
		Example: "  lnetd trace --failures\n  lnetd trace --peer '192.0.2.[1-8]' --duration 30 --json",
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.trace(cmd.Context(), &f) },
	}
	flags := cmd.Flags()
	flags.Var((*cmdline.Duration)(&f.duration), "duration", "stop after this long; 0 waits for an interrupt")
	flags.StringArrayVar(&f.peers, "peer", nil, "show only the addresses of this `TARGET`; may be repeated")
	flags.IntSliceVar(&f.ports, "port", nil, "show only these TCP or RDMA ports, at either end (default: 987, 988 and the daemon's)")
	flags.BoolVar(&f.failures, "failures", false, "show only what failed")
	return cmd
}

func (a *app) newTraceReport(ctx context.Context, f *traceFlags) (*traceReport, error) {
	r := &traceReport{app: a, failures: f.failures, narrowed: len(f.ports)+len(f.peers) > 0, peers: map[netip.Addr]bool{}, summary: trace.Summary{}}
	for _, port := range f.ports {
		if port < 1 || port > math.MaxUint16 || len(f.ports) > maxTracePorts {
			return nil, cmdline.Usagef("--port takes up to %d ports, each from 1 to %d", maxTracePorts, math.MaxUint16)
		}
		r.ports = append(r.ports, uint16(port))
	}
	peers, err := a.NIDsOf(ctx, f.peers)
	for _, peer := range peers {
		r.peers[peer.Addr()] = true
	}
	return r, err
}

func (a *app) trace(ctx context.Context, f *traceFlags) error {
	r, err := a.newTraceReport(ctx, f)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	r.stop = cancel
	inbox, answer := new(trace.Inbox), make(chan daemonAnswer, 1)
	following.Go(func() { a.followDaemon(ctx, inbox, answer) })
	daemon := daemonAnswer{err: fmt.Errorf("the daemon at %s does not answer", a.Socket)}
	select {
	case daemon = <-answer:
	case <-time.After(a.Timeout):
	}
	if len(r.ports) == 0 {
		r.ports = slices.Compact(slices.Sorted(slices.Values(append(daemon.ports, o2ib.DefaultPort, tcp.DefaultPort))))
	}
	probes, missing := trace.Attach(r.ports)
	if probes == nil && daemon.err != nil {
		return fmt.Errorf("there is nothing to trace with: %w; and %w", missing, daemon.err)
	}
	a.announceTrace(r.ports, probes.Count(), missing, daemon.err)
	if f.duration > 0 {
		defer time.AfterFunc(f.duration, cancel).Stop()
	}
	err = trace.NewTracer(probes, inbox, r.event, r.timeline).Run(ctx)
	r.summarize()
	return errors.Join(err, probes.Close())
}

func (a *app) announceTrace(ports []uint16, tracepoints int, missing, daemonErr error) {
	if missing != nil {
		a.Complain(missing)
	}
	views := fmt.Sprintf("%d kernel tracepoints and the daemon's view", tracepoints)
	switch {
	case tracepoints == 0:
		views = "the daemon's view alone"
	case daemonErr != nil:
		views = fmt.Sprintf("%d kernel tracepoints", tracepoints)
		if !errors.Is(daemonErr, control.ErrNoDaemon) {
			a.Complain(daemonErr)
		}
	}
	a.Notef("tracing ports %s with %s", strings.Trim(fmt.Sprint(ports), "[]"), views)
}

type daemonAnswer struct {
	ports []uint16
	err   error
}

// followDaemon fills the inbox, also from a daemon that starts later. It answers once, with how the first attempt went.
func (a *app) followDaemon(ctx context.Context, inbox *trace.Inbox, answer chan<- daemonAnswer) {
	var first sync.Once
	for {
		joined := false
		client, err := control.Dial(ctx, a.Socket)
		if err == nil {
			err = control.Trace.Stream(ctx, client, struct{}{}, func(u control.TraceUpdate) {
				first.Do(func() { answer <- daemonAnswer{ports: u.Ports} })
				joined = true
				inbox.Put(u.Batch)
			})
		}
		err = cmp.Or(err, errors.New("the daemon ended the trace"))
		first.Do(func() { answer <- daemonAnswer{err: err} })
		if joined && ctx.Err() == nil {
			a.Notef("the daemon's view is missing until it is back: %v", err)
		}
		if sched.Sleep(ctx, 500*time.Millisecond) != nil {
			return
		}
	}
}

// traceReport prints what passes the filters.
type traceReport struct {
	*app
	ports              []uint16
	peers              map[netip.Addr]bool
	failures, narrowed bool
	stop               func()

	summary trace.Summary
	lost    int
}

// wants passes an event without addresses only if no filter asks for any.
func (r *traceReport) wants(src, dst netip.AddrPort, failure bool) bool {
	switch {
	case r.failures && !failure:
		return false
	case !src.IsValid() && !dst.IsValid():
		return !r.narrowed
	}
	return (len(r.peers) == 0 || r.peers[dst.Addr()]) && (slices.Contains(r.ports, src.Port()) || slices.Contains(r.ports, dst.Port()))
}

func endsOf(src, dst netip.AddrPort) string {
	switch {
	case dst.Port() != 0:
		return src.String() + " " + dst.String()
	case src.IsValid():
		return src.String() + " (listener)"
	}
	return "(no address)"
}

func formatStep(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%.2fms", d.Seconds()*1e3)
	}
	return fmt.Sprintf("%.2fs", d.Seconds())
}

func connName(number int) string { return report.DashIf(number == 0, "#"+strconv.Itoa(number)) }

func (r *traceReport) event(e trace.Line) {
	r.lost += e.Count
	if e.Name != trace.Lost && !r.wants(e.Src, e.Dst, e.Failure) {
		return
	}
	switch clock := e.Time.Local().Format("15:04:05.000000"); {
	case r.JSON:
		cmdline.PrintJSON(r.App, e)
	case e.Name == trace.Lost:
		r.Printf("%s -    %-6s %s\n", clock, e.View, e.Text())
	default:
		r.Printf("%s %-4s %-6s %-4s %s  %s\n", clock, connName(e.Conn), e.View, e.Transport, endsOf(e.Src, e.Dst), e.Text())
	}
	if r.OutputFailed() {
		r.stop()
	}
}

func (r *traceReport) timeline(t trace.Timeline) {
	if !r.wants(t.Src, t.Dst, t.Failed) {
		return
	}
	r.summary.Add(t)
	if r.JSON || t.Conn == 0 {
		return
	}
	const width, indent = 110, "    "
	lines := []string{indent + t.Events[0].Name}
	for i, e := range t.Events[1:] {
		step := fmt.Sprintf("+%s %s", formatStep(e.Time.Sub(t.Events[i].Time)), e.Name)
		if last := &lines[len(lines)-1]; len(*last)+len(step) < width {
			*last += "  " + step
		} else {
			lines = append(lines, indent+step)
		}
	}
	if t.Omitted > 0 {
		lines = append(lines, fmt.Sprintf("%s(without %d events in the middle)", indent, t.Omitted))
	}
	r.Printf("timeline %s %s %s  %s\n%s\n", connName(t.Conn), t.Transport, endsOf(t.Src, t.Dst), t.Outcome, strings.Join(lines, "\n"))
}

func (r *traceReport) summarize() {
	var lines []trace.Line
	rows := [][]string{{"PEER", "TRANSPORT", "CONNECTIONS", "OUTCOME"}}
	for _, t := range r.summary.Sorted() {
		peer := "unknown"
		if t.Peer.IsValid() {
			peer = t.Peer.String()
		}
		rows = append(rows, []string{peer, t.Transport, strconv.Itoa(r.summary[t]), t.Outcome})
		lines = append(lines, trace.Line{
			Time: time.Now(), Name: "SUMMARY", Reason: t.Outcome, Dst: netip.AddrPortFrom(t.Peer, 0), Transport: t.Transport, Failure: t.Failed, Count: r.summary[t],
		})
	}
	text := fmt.Sprintf("\n%s%d events lost\n", report.Table(rows), r.lost)
	if len(lines) == 0 {
		text = fmt.Sprintf("nothing to show; %d events lost\n", r.lost)
	}
	cmdline.Present(r.App, text, lines...)
}
