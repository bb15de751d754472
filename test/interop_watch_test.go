package test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/diag/activity"
)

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
	const scrape = `bash -c 'exec 3<>/dev/tcp/127.0.0.1/9988; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'`
	figure := func(text, after string) float64 {
		found := regexp.MustCompile(regexp.QuoteMeta(after) + ` (\S+)`).FindStringSubmatch(text)
		if found == nil {
			t.Fatalf("want %s in:\n%s", after, text)
		}
		value, err := strconv.ParseFloat(found[1], 64)
		must(t, err)
		return value
	}
	stocks, metrics := a.sh("sleep 1; lnetctl stats show; lnetctl net show -v 2 --net "+s.net+" | sed 's/send_count/ni_sent/'"), a.sh(scrape)
	own := fmt.Sprintf(`{nid="%s",stack="kernel"}`, a.NID(s.net))
	for theirs, ours := range map[string]string{
		"send_length:": `lustre_send_bytes_total{stack="kernel"}`, "ni_sent:": "lustre_send_count_total" + own, "health value:": "lustre_health_value" + own,
	} {
		if want, got := figure(stocks, theirs), figure(metrics, ours); want == 0 || got < want*0.99 || got > want*1.01+200 {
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
	b.await(scrape + " | grep '^lnetd_mesh_rtt_seconds_count.* [2-9]$'")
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
