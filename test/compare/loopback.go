package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/host"
)

func shell(ctx context.Context, line string) (string, error) {
	out, err := exec.CommandContext(ctx, "sh", "-c", line).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s%s", line, err, out, exit.Stderr)
	}
	return string(out), err
}

func benchFlags(c bench.Case, length time.Duration) string {
	return fmt.Sprintf("--json --op %s --size %d --concurrency %d --check %s --duration %v", c.Op, max(c.Size, 8), c.Concurrency, c.Check, length)
}

func benchRate(out string) (float64, error) {
	var result bench.Result
	err := json.Unmarshal([]byte(out), &result)
	return result.OpsPerS, err
}

// lastFigure returns the number that is fromEnd fields before the end of a tool's last line of figures.
func lastFigure(out string, fromEnd int) (float64, error) {
	figure, err := 0.0, fmt.Errorf("no figures in: %s", out)
	for line := range strings.Lines(out) {
		if fields := strings.Fields(line); len(fields) >= 5 {
			if v, notNumber := strconv.ParseFloat(fields[len(fields)-1-fromEnd], 64); notNumber == nil {
				figure, err = v, nil
			}
		}
	}
	return figure, err
}

// pair measures a client against a server that ends after one test. It adds "-p PORT" to both command lines.
func pair(ctx context.Context, server, client string, timed timer, parse parser) error {
	free, err := host.FreePort(netip.MustParseAddr("127.0.0.1"))
	if err != nil {
		return err
	}
	port := strconv.Itoa(int(free))
	serving := exec.CommandContext(ctx, "sh", "-c", "exec "+server+" -p "+port)
	if err := serving.Start(); err != nil {
		return err
	}
	time.Sleep(500 * time.Millisecond)
	err = timed.command(ctx, shell, client+" -p "+port, parse)
	if err != nil {
		_ = serving.Process.Kill() // it may have ended
	}
	return errors.Join(err, serving.Wait())
}

func iperf(ctx context.Context, _ bench.Case, timed timer) error {
	client := fmt.Sprintf("iperf3 -c 127.0.0.1 -l 1M -J -t %d", int(duration.Seconds()))
	return pair(ctx, "iperf3 -s -1 -B 127.0.0.1", client, timed, func(out string) (float64, error) {
		var report struct {
			End struct {
				Received struct {
					BitsPerSecond float64 `json:"bits_per_second"`
				} `json:"sum_received"`
			}
		}
		err := json.Unmarshal([]byte(out), &report)
		return report.End.Received.BitsPerSecond / 8 / (1 << 20), err
	})
}

// ucx runs one of ucx_perftest's tests, which counts so many messages for each operation.
func ucx(test string, messages float64) contender {
	const tool, roughRate = "env UCX_TLS=tcp UCX_NET_DEVICES=lo ucx_perftest", 200_000
	return contender{name: "UCX " + test, run: func(ctx context.Context, _ bench.Case, timed timer) error {
		client := fmt.Sprintf("%s 127.0.0.1 -t %s -s 160 -f -n %d", tool, test, int(duration.Seconds()*roughRate/messages))
		return pair(ctx, tool, client, timed, func(out string) (float64, error) {
			rate, err := lastFigure(out, 0)
			return rate / messages, err
		})
	}}
}

func compareOnLoopback(ctx context.Context, t *table) error {
	lnetd := func(b build) contender {
		return contender{name: b.name, run: func(ctx context.Context, c bench.Case, timed timer) error {
			return timed.command(ctx, shell, fmt.Sprintf("'%s' bench %s", *b.binary, benchFlags(c, *duration)), benchRate)
		}}
	}
	return t.add(ctx, []row{
		{where: "loopback tcp", work: work(bench.Write, 1<<20, 8), atLeast: 0.9, lnetd: lnetd, others: []contender{{name: "iperf3 -l 1M", run: iperf}}},
		{where: "loopback tcp", work: work(bench.Ping, 0, 64), atLeast: 2.5, lnetd: lnetd, others: []contender{ucx("tag_bw", 1)}},
		{where: "loopback tcp", work: work(bench.Ping, 0, 1), atLeast: 1, lnetd: lnetd, others: []contender{ucx("tag_lat", 2)}},
	})
}
