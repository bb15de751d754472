package test

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/lnetd/lnetd/bench"
)

const asNobody = "setpriv --reuid 65534 --regid 65534 --clear-groups "

func TestProduct(t *testing.T) {
	pair := sharedPair(t)
	step(t, pair, "two nodes move verified data", testMainJob)
	slowStep(t, pair, "tshark decodes our traffic", testTshark)
	slowStep(t, pair, "the traffic class shows on the wire", testTrafficClass)
	slowStep(t, pair, "the adapter qualifies", testQualify)
	slowStep(t, pair, "a device's events show in the trace", testDeviceEvents)
	slowStep(t, pair, "failures give the remedy", testFailures)
	slowStep(t, pair, "an ordinary user", testOrdinaryUser)
	slowStep(t, pair, "a temporary address is no NID", testTemporaryAddress)
	slowStep(t, pair, "a closed pipe stops a console", testClosedPipe)
	slowStep(t, pair, "a matrix finds a slowed link", testMatrix)
	slowStep(t, pair, "loss counters", testLossCounters)
	step(t, pair, "the library's suites on Soft-RoCE", testSuites)
	slowStep(t, pair, "a thousand queue pairs", testManyQueuePairs)
}

func testMainJob(t *testing.T, a, b guest) {
	before := b.sh("rdma resource show")
	daemon := b.serve("--selftest --networks 'o2ib(eth0),tcp(eth1)' --nid 2001:db8::2@tcp1")
	for target, transport := range map[string]string{b.NID("o2ib"): "o2ib", b.NID("tcp"): "tcp", "2001:db8::2@tcp1": "tcp"} {
		a.prints("lnetd ping "+target, "primary nid: 192.0.2.2@o2ib", "nid: 2001:db8::2@tcp1")
		if results := a.bench(target); len(results) != 5 || results[0].Transport != transport {
			t.Errorf("bench %s: want 5 results over %s, got %+v", target, transport, results)
		}
	}
	a.bench(b.NID("o2ib") + " --peer-credits 128 --conns-per-peer 2 --concurrency 200 --size 4k")
	b.stop(daemon)
	if after := b.sh("rdma resource show"); after != before {
		t.Errorf("the daemon left RDMA resources:\n%swant, as before it started:\n%s", after, before)
	}
}

func testTshark(t *testing.T, a, b guest) {
	b.serve("--selftest --networks 'o2ib(eth0),tcp(eth1)'")
	for _, net := range nets {
		file := built.Out(net + ".pcap")
		capture := a.start(fmt.Sprintf("tcpdump -Z root -U --immediate-mode -B 16384 -c 400 -i %s -w %s", devices[net], file))
		must(t, capture.Await(a.ctx(), "listening on"))
		a.sh("lnetd ping " + b.NID(net))
		a.bench(b.NID(net) + " --op read --size 8k --concurrency 1")
		_, err := capture.Stop(a.ctx())
		must(t, err)
		out, err := exec.Command("tshark", "-r", file, "-Y", "lnet").Output()
		must(t, err)
		for _, want := range []string{"LNET_GET", "LNET_REPLY", "LNET_PUT"} {
			if !strings.Contains(string(out), want) || strings.Contains(string(out), "Malformed") {
				t.Fatalf("%s: want %s and nothing malformed in:\n%s", net, want, out)
			}
		}
	}
}

func testFailures(t *testing.T, a, b guest) {
	const hide = "unshare -m sh -c 'mount %s && exec lnetd serve --networks \"o2ib(eth0)\"'"
	a.refuses(fmt.Sprintf(hide, "-t tmpfs none /dev/infiniband"), "no RDMA device", "modprobe rdma_ucm")
	a.refuses(fmt.Sprintf(hide, "--bind /dev/null /usr/lib/x86_64-linux-gnu/libibverbs.so.1"), "libibverbs", "install rdma-core")
	a.refuses("lnetd serve --networks 'o2ib(lo)'", "no RDMA device has the address", "rdma link add")
	a.refuses("lnetd-tcp ping 192.0.2.2@o2ib", "tcp only", "CGO_ENABLED=1")
	a.refuses("lnetd serve --timeout 1 --networks 'o2ib(ib0)'", "no such interface: ib0", "eth0")
	daemon := b.serve("--selftest --networks 'o2ib(eth0),tcp(eth1)'")
	for _, net := range nets {
		nobodyThere := strings.Replace(b.NID(net), ".2@", ".99@", 1)
		b.refuses("lnetd serve --socket /run/other --nid "+b.NID(net), "another LNet node has this address", "ip address add")
		b.refuses("lnetd ping "+a.NID(net), "(connect)", "start LNet on the peer")
		a.refuses("lnetd ping "+nobodyThere, "(address)", "check that the host is up")
		a.refuses("lnetd ping "+b.NID(net)+"5", "(handshake)", "check that", "net is "+net+"5")
	}
	_, err := daemon.Signal(syscall.SIGSTOP)
	must(t, err)
	a.refuses("lnetd ping --timeout 5 "+b.NID("o2ib"), "no answer in time")
	_, err = daemon.Signal(syscall.SIGCONT)
	must(t, err)
	waiting := a.start("lnetd serve --timeout 120 --networks 'tcp(late0)'")
	must(t, waiting.Await(a.ctx(), "waiting for an interface"))
	a.sh("ip link add late0 type dummy && ip address add 203.0.113.1/24 dev late0 && ip link set late0 up")
	must(t, waiting.Await(a.ctx(), "203.0.113.1@tcp"))
}

func testOrdinaryUser(_ *testing.T, a, b guest) {
	a.prints(asNobody+"lnetd-tcp bench --timeout 60 --duration 200ms --op write --size 1M", "MiB/s", "full")
	b.serve("--selftest --networks 'o2ib(eth0),tcp(eth1)'")
	a.sh("chmod 666 /dev/infiniband/*") // as rdma-core's udev rules do
	a.prints(asNobody+"lnetd ping "+b.NID("o2ib"), "primary nid")
	a.refuses(asNobody+"lnetd ping "+b.NID("tcp"), "source port above 1023", "setcap")
	a.refuses(asNobody+"lnetd serve --networks 'o2ib(eth0)'", "a port below 1024", "setcap")
	for _, limit := range []string{"64", "2048"} { // too little for a connection, and for the transfers
		a.refuses("ulimit -l "+limit+"; "+asNobody+"lnetd bench --op read --size 1M --duration 1 "+b.NID("o2ib"), "too little locked memory", "ulimit -l")
	}
	// Without privilege, binding cannot tell that the daemon on the same host has the NID.
	b.refuses("chmod 666 /dev/infiniband/*; "+asNobody+"lnetd bench "+a.NID("o2ib"), "another program listens on RDMA port")
}

func testMatrix(_ *testing.T, a, b guest) {
	b.addAddresses()
	for _, n := range []string{"2", "12", "22"} {
		b.serve(fmt.Sprintf("--selftest --socket /run/%s --nid 198.51.100.%[1]s@tcp", n))
	}
	b.sh(`set -e; tc qdisc add dev lo root handle 1: prio; tc qdisc add dev lo parent 1:3 netem delay 100ms
		tc filter add dev lo parent 1: protocol ip u32 match ip src 198.51.100.12 match ip dst 198.51.100.22 flowid 1:3`)
	defer b.sh("tc qdisc del dev lo root")
	a.prints("! lnetd bench --matrix '198.51.100.[2,12,22]' --op ping --duration 1 --timeout 60", "the link from client 198.51.100.12@tcp to server 198.51.100.22@tcp is slow")
}

func testTemporaryAddress(_ *testing.T, a, _ guest) {
	a.sh(`set -e; ip link add private type veth peer name far; cd /proc/sys/net/ipv6/conf/private; echo 2 >use_tempaddr; echo 0 >accept_dad
		ip link set private up; ip link set far up; ip address add 2001:db8:7::10/64 dev private nodad mngtmpaddr valid_lft 9000 preferred_lft 8000`)
	defer a.sh("ip link del private")
	a.await("ip address show private | grep ' temporary'")
	a.serve("--networks 'tcp(private)'")
	a.prints("lnetd net show", "nid: 2001:db8:7::10@tcp")
}

func testClosedPipe(_ *testing.T, a, b guest) {
	a.serve("--selftest --nid " + a.NID("tcp"))
	b.serve("--selftest --nid " + b.NID("tcp"))
	b.addAddresses()
	pair := fmt.Sprintf(" --socket /run/none --op ping --from %s --to %s --source ", a.NID("tcp"), b.NID("tcp"))
	b.prints("(lnetd bench --json --interval 1 --duration 1h"+pair+b.alias("tcp")+"; echo status $? >&2) | head -1", "status 1")
	b.bench(pair + strings.Replace(b.alias("tcp"), ".12@", ".22@", 1)) // another console gets in only if the session is gone
}

// testLossCounters reads those of a real adapter and a real TCP.
func testLossCounters(t *testing.T, a, b guest) {
	b.serve("--selftest --nid " + b.NID("o2ib") + " --nid " + b.NID("tcp"))
	for _, net := range nets {
		measure := func() bench.Result { return a.bench(b.NID(net) + " --op write --size 64k --duration 5")[0] }
		sound := measure()
		a.sh("tc qdisc add dev " + devices[net] + " root netem loss 2%")
		lossy := measure()
		a.sh("tc qdisc del dev " + devices[net] + " root")
		t.Logf("%s: %d of %d packets, and with loss %d of %d", net, sound.Losses, sound.Packets, lossy.Losses, lossy.Packets)
		if sound.Packets == 0 || lossy.LossShare() <= sound.LossShare() {
			t.Errorf("%s: want packets counted, and more of them lost", net)
		}
	}
}
