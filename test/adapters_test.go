package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/diag/qualify"
)

// qualifies runs doctor --qualify, in which only the named trials may be skipped.
func (g guest) qualifies(args string, skipped ...string) {
	g.t.Helper()
	status, err := g.Run(g.ctx(), "lnetd doctor --qualify --json "+args)
	must(g.t, err)
	if status.Code != 0 {
		g.t.Fatalf("doctor --qualify %s: exit code %d, want 0:\n%s%s", args, status.Code, status.Stdout, status.Stderr)
	}
	report := parseLines[qualify.Report](g.t, status.Stdout)[0]
	g.t.Logf("%+v qualified in %.0f s, with %s", report.Adapter, report.Seconds, report.Best)
	var others []string
	for _, trial := range report.Trials {
		if trial.Outcome != qualify.Passed {
			others = append(others, trial.Name)
		}
	}
	if fmt.Sprint(others) != fmt.Sprint(skipped) {
		g.t.Errorf("want all trials passed but %q, got %+v", skipped, report.Trials)
	}
}

func testQualify(_ *testing.T, a, b guest) {
	a.refuses("lnetd doctor --qualify --source "+a.NID("o2ib")+" "+b.NID("o2ib"), "cannot be tested against", "start LNet on the peer")
	a.addAddresses()
	a.qualifies("")
	b.serve("--selftest --networks 'o2ib(eth0)' --peer-credits 32")
	a.qualifies(b.NID("o2ib"), "depth 128", "depth 255", "crossing connects")
}

// testTrafficClass looks at both directions. On RoCE the dialer's class counts for both, so there the server has none of its own.
func testTrafficClass(t *testing.T, a, b guest) {
	b.serve("--selftest --networks 'o2ib(eth0)'")
	b.serve("--selftest --networks 'tcp(eth1)' --socket /run/tcp --traffic-class 0x68")
	const notOfTheCM = "udp port 4791 and udp[12:4] & 0xffffff != 1" // whose queue pair is 1
	for net, filter := range map[string]string{"o2ib": notOfTheCM, "tcp": "tcp port 988"} {
		capture := a.start(fmt.Sprintf("tcpdump -Z root -nvl --immediate-mode -c 60 -i %s '%s'", devices[net], filter))
		must(t, capture.Await(a.ctx(), "listening on"))
		a.prints("lnetd bench --tos 104 --op write --size 64k --duration 1 "+b.NID(net), "traffic class 104 (as asked)")
		packets := a.finish(capture).Stdout
		classes := regexp.MustCompile(`\(tos (0x[0-9a-f]+)`).FindAllStringSubmatch(packets, -1)
		for _, class := range classes {
			if class[1] != "0x68" {
				t.Fatalf("%s: want every packet in the class 0x68:\n%s", net, packets)
			}
		}
		if len(classes) != 60 {
			t.Errorf("%s: want 60 packets:\n%s", net, packets)
		}
	}
}

func testDeviceEvents(t *testing.T, a, _ guest) {
	a.serve("--networks 'o2ib(eth0)'")
	tracing := a.start("sh -c 'exec lnetd trace >&2'")
	must(t, tracing.Await(a.ctx(), "tracing ports"))
	a.sh("ip link set eth0 down")
	must(t, tracing.Await(a.ctx(), "PORT_ERR"))
	a.sh("ip link set eth0 up")
	must(t, tracing.Await(a.ctx(), "PORT_ACTIVE"))
	if log := a.logOf(tracing); !strings.Contains(log, "a port went down") {
		t.Errorf("want the event's meaning in:\n%s", log)
	}
}
