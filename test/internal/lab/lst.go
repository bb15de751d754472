package lab

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/lnetd/lnetd/bench"
)

const (
	lstEnv      = "export LST_SESSION=1; set -e; "
	requestSize = 160
)

// LST is a session of the stock console in a guest, with one client group, c, and one server group, s.
type LST struct {
	console *Guest
	batches int
}

// NewLST begins a session.
func NewLST(ctx context.Context, console *Guest, client, server string) (*LST, error) {
	_, err := console.Output(ctx, fmt.Sprintf(lstEnv+"lst new_session --force lab; lst add_group c %s; lst add_group s %s", client, server))
	return &LST{console: console}, err
}

// Start runs a batch of the given cases. With a loop of -1 it is endless.
func (l *LST) Start(ctx context.Context, loop int, cases ...bench.Case) error {
	l.batches++
	script := fmt.Sprintf(lstEnv+"lst add_batch b%d; ", l.batches)
	for _, c := range cases {
		test := "ping"
		if c.Op != bench.Ping {
			test = strings.TrimSuffix(fmt.Sprintf("brw %s size=%d check=%s", c.Op, c.Size, c.Check), " check=none")
		}
		script += fmt.Sprintf("lst add_test --batch b%d --loop %d --concurrency %d --from c --to s %s; ", l.batches, loop, c.Concurrency, test)
	}
	_, err := l.console.Output(ctx, script+fmt.Sprintf("lst run b%d", l.batches))
	return err
}

// Finish waits until the batch has run to its end.
func (l *LST) Finish(ctx context.Context) error {
	for {
		out, err := l.console.Output(ctx, fmt.Sprintf(lstEnv+"lst query --timeout 20 --delay 1 b%d", l.batches))
		if err != nil || strings.Contains(out, "is stopped") {
			return err
		}
		if !strings.Contains(out, "is running") {
			return fmt.Errorf("lst query: want the batch running or stopped, got: %s", out)
		}
	}
}

// Stop ends the batch, with force aborting its RPCs. A stock client deadlocks if its session ends first.
func (l *LST) Stop(ctx context.Context, force bool) error {
	stop := "lst stop"
	if force {
		stop += " --force"
	}
	_, err := l.console.Output(ctx, fmt.Sprintf(lstEnv+"%s b%d", stop, l.batches))
	return err
}

var lstAverage = regexp.MustCompile(`\[[RW]\] Avg: *([0-9.]+)`)

// Rate samples a group's counters with "lst stat" while c runs, and returns RPCs
// per second. lst itself counts LNet messages, and the requests' bytes too.
func (l *LST) Rate(ctx context.Context, group string, c bench.Case, period time.Duration) (float64, error) {
	// lst counts its delay in whole seconds of the clock, so it samples a second less if one begins during its first query.
	const atNextSecond = `now=$(date +%s); while [ "$(date +%s)" = "$now" ]; do :; done; `
	out, err := l.console.Output(ctx, atNextSecond+fmt.Sprintf(lstEnv+"lst stat --delay %d --timeout %[1]d --count 1 %s", max(int(period.Seconds()), 1), group))
	found := lstAverage.FindAllStringSubmatch(out, -1)
	if len(found) != 4 {
		return 0, errors.Join(err, fmt.Errorf("lst stat: want four averages, got: %s", out))
	}
	const messagesReceived, mibReceived, mibSent = 0, 2, 3 // the order of the averages
	groupSendsData := (c.Op == bench.Write) == (group == "c")
	column, perRPC := messagesReceived, 2.0
	switch {
	case c.Op == bench.Ping:
		perRPC = 1
	case c.Size >= 64<<10: // lst rounds the message rate to whole numbers, which is too coarse here
		column, perRPC = mibReceived, float64(c.Size+requestSize)/(1<<20)
		if groupSendsData {
			column = mibSent
		}
	case c.Op == bench.Read && group == "s":
		perRPC = 1
	}
	figure, err := strconv.ParseFloat(found[column][1], 64)
	return figure / perRPC, err
}

// End fails if a node reports errors, and ends the session.
func (l *LST) End(ctx context.Context) error {
	out, err := l.console.Output(ctx, lstEnv+"lst show_error --session c s; lst end_session")
	if err == nil && strings.Count(out, "Total 0 error nodes") != 2 {
		err = fmt.Errorf("lst show_error: want no error nodes in either group, got: %s", out)
	}
	return err
}
