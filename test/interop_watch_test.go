package test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/diag/activity"
)

const scrapeMetrics = `bash -c 'exec 3<>/dev/tcp/127.0.0.1/9988; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'`

// figure returns the number that follows some words in a text.
func (g guest) figure(text, after string) float64 {
	g.t.Helper()
	found := regexp.MustCompile(regexp.QuoteMeta(after) + ` (\S+)`).FindStringSubmatch(text)
	if found == nil {
		g.t.Fatalf("want %s in:\n%s", after, text)
	}
	value, err := strconv.ParseFloat(found[1], 64)
	must(g.t, err)
	return value
}

// testWatchingTheKernel holds the metrics and top against lnetctl, and has a mesh probe the kernel.
func (s stock) testWatchingTheKernel(t *testing.T, a, b guest) {
	s.load(a, nil)
	a.sh(fmt.Sprintf("lnetctl set routing 1 && lnetctl route add --net tcp9 --gateway %s", b.alias(s.net)))
	exporter := a.serve("--networks none --metrics 127.0.0.1:9988 --metrics-kernel")
	defer a.stop(exporter)
	top := a.start("lnetd top --kernel --json --count 6")
	b.bench(a.NID(s.net) + " --op read --size 64k --duration 3")
	busiest := 0.0
	for _, frame := range parseLines[activity.Frame](t, a.finish(top).Stdout) {
		busiest = max(busiest, frame.Sent.Bytes)
	}
	if busiest == 0 {
		t.Error("top saw the kernel send nothing")
	}
	stocks, metrics := a.sh("sleep 1; lnetctl stats show; lnetctl net show -v 2 --net "+s.net+" | sed 's/send_count/ni_sent/'"), a.sh(scrapeMetrics)
	own := fmt.Sprintf(`{nid="%s",stack="kernel"}`, a.NID(s.net))
	for theirs, ours := range map[string]string{
		"send_length:": `lustre_send_bytes_total{stack="kernel"}`, "ni_sent:": "lustre_send_count_total" + own, "health value:": "lustre_health_value" + own,
	} {
		if want, got := a.figure(stocks, theirs), a.figure(metrics, ours); want == 0 || got < want*0.99 || got > want*1.01+200 {
			t.Errorf("%s is %v, and lnetctl's %s %v", ours, got, theirs, want)
		}
	}
	for _, name := range regexp.MustCompile(`lnetd_kernel_\w+`).FindAllString(strings.Join(dashboardQueries(t), " "), -1) {
		needsFileSystem := strings.Contains(name, "target") || strings.Contains(name, "evictions") // TestInteropWhy looks for those
		if !needsFileSystem && !strings.Contains(metrics, "\n"+name+"{") {
			t.Errorf("the dashboard needs %s", name)
		}
	}
	prober := s.serve(b, "--metrics 127.0.0.1:9988 --mesh "+a.NID(s.net))
	defer b.stop(prober)
	b.await(scrapeMetrics + " | grep '^lnetd_mesh_rtt_seconds_count.* [2-9]$'")
}

const listProbes = "cat /sys/kernel/debug/kprobes/list"

// testProbingTheKernel holds the probes' figures against a load whose size is known.
func (s stock) testProbingTheKernel(t *testing.T, a, b guest) {
	s.load(a, nil)
	defer b.stop(s.serve(b, ""))
	exporter := a.start(asExporter + "lnetd serve --networks none --metrics 127.0.0.1:9988 --metrics-kernel --metrics-per-peer")
	must(t, exporter.Await(a.ctx(), "\tready\t"))
	if probes := a.sh(listProbes); probes != "" {
		t.Errorf("probes are attached before anyone has asked: %s", probes)
	}
	peer := fmt.Sprintf(`peer="%s",stack="kernel"}`, b.NID(s.net))
	ping := "lnetctl ping " + b.NID(s.net) + " >/dev/null; "
	wantBytes := func() {
		a.await(ping + scrapeMetrics + " | grep '^lnetd_kernel_probes_up.* 1$'")
		const rounds, concurrency, size, headers = 8, 2, 256 << 10, 16 << 10
		for op, direction := range map[bench.Op]string{bench.Write: "sent", bench.Read: "received"} {
			name := `lnetd_kernel_peer_bytes_total{direction="` + direction + `",` + peer
			before := a.figure(a.sh(scrapeMetrics), name)
			runLSTCases(a, a.NID(s.net), b.NID(s.net), rounds, bench.Case{Op: op, Size: size, Concurrency: concurrency, Check: bench.CheckNone})
			if extra := a.figure(a.sh(scrapeMetrics), name) - before - rounds*concurrency*size; extra < 0 || extra > headers {
				t.Errorf("the bytes %s are %.0f more than the load's", direction, extra)
			}
		}
	}
	wantBytes()
	// The probes must not hold the module, and must find the new one. With o2ib, unloading 2.15 takes a reboot.
	if s.net == "tcp" {
		s.load(a, nil)
		wantBytes()
	}

	a.sh(fmt.Sprintf("tc qdisc add dev %s root netem delay 200ms", devices[s.net]))
	top := a.start("lnetd top --kernel --json --interval 2 --count 4")
	b.bench(a.NID(s.net) + " --op read --size 8k --concurrency 8 --warmup 0 --duration 8")
	frames := parseLines[activity.Frame](t, a.finish(top).Stdout)
	a.sh("tc qdisc del root dev " + devices[s.net])
	if !slices.ContainsFunc(frames, func(f activity.Frame) bool {
		// Half of the sends are bulk, which ends a round trip or two later.
		return len(f.Busiest) == 1 && f.Busiest[0].Probed.Latency() > 50*time.Millisecond && f.Busiest[0].Probed.Latency() < 2*time.Second &&
			f.Busiest[0].Traffic.Sent.Bytes > 0 && f.Interfaces[0].Traffic.Sent.Bytes == f.Busiest[0].Traffic.Sent.Bytes
	}) {
		text, _ := json.Marshal(frames)
		t.Errorf("want top to show the peer's and the rail's bytes, and the delay, got %s", text)
	}

	a.sh("lnetctl ping --timeout 2 " + b.alias(s.net) + "; true")
	a.await(scrapeMetrics + ` | grep '^lnetd_kernel_peer_errors_total{peer="` + b.alias(s.net) + `".* [1-9]'`)
	if count := a.figure(a.sh(scrapeMetrics), "lnetd_kernel_peer_errors_total{"+peer); count > 0 {
		t.Errorf("the sound peer has %v errors", count)
	}
	a.end(exporter, syscall.SIGKILL)
	a.await(`[ -z "$(` + listProbes + `)" ]`)
}

// testMeshOfKernels has a host with no second address ping a live target and a dead one, and explain the dead one.
func (s stock) testMeshOfKernels(t *testing.T, a, b guest) {
	s.load(a, nil)
	defer b.stop(s.serve(b, ""))
	live, dead := b.NID(s.net), b.alias(s.net)
	began := time.Now()
	defer a.stop(a.serve(fmt.Sprintf("--networks none --trace --record /run/mesh-%s --metrics 127.0.0.1:9988 --mesh %s %s %s", s.net, a.NID(s.net), live, dead)))
	pair := func(target string) string { return fmt.Sprintf(`{source="%s",target="%s"}`, a.NID(s.net), target) }
	a.await(scrapeMetrics + " | grep '^lnetd_mesh_lost_total" + pair(dead) + " [1-9]'")
	a.await(scrapeMetrics + " | grep '^lnetd_mesh_rtt_seconds_count" + pair(live) + " [1-9]'")
	if lost := a.figure(a.sh(scrapeMetrics), "lnetd_mesh_lost_total"+pair(live)); lost > 0 {
		t.Errorf("%v pings of the live target were lost", lost)
	}
	a.within(patience/2, "lnetd why --json | grep '"+dead+"' | grep 'a connection with'", "lnetd why; dmesg; cat /run/mesh-*/events.jsonl")
	if incidents := a.sh(fmt.Sprintf("lnetd why --since %.0f; true", time.Since(began).Seconds()-2)); strings.Contains(incidents, live) {
		t.Errorf("the live target has an incident:\n%s", incidents)
	}
}

// testMatrixOfKernels runs a matrix of two kernels from the host of one. On o2ib it takes a spare address, to have lnetd as the console.
func (s stock) testMatrixOfKernels(t *testing.T, a, b guest) {
	s.load(a, nil)
	s.load(b, nil)
	defer func() { must(t, s.Unload(b.ctx(), b.Guest)) }()
	b.sh("lnetctl discover " + a.NID(s.net))
	before := b.settledKernelConnections()
	matrix := fmt.Sprintf("lnetd bench --json --matrix --slow-below 0 --size 64k --duration 1 %s %s", a.NID(s.net), b.NID(s.net))
	if s.net == "o2ib" {
		b.refuses("chmod 666 /dev/infiniband/*; "+asNobody+matrix, "ip address add $SPARE/24 dev "+devices[s.net])
		matrix += " --source " + b.alias(s.net)
	}
	results := parseLines[bench.Result](t, b.sh(matrix))
	if len(results) != 2 || results[0].Failed() || results[1].Failed() {
		t.Errorf("want two pairs that work, got %+v", results)
	}
	after := b.sh(kernelConnections)
	for connection := range strings.Lines(before) {
		if !strings.Contains(after, connection) {
			t.Errorf("the kernel has lost its connection %s", connection)
		}
	}
}
