package cli_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/mgstest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestCheckReadsWellForManyNodes(t *testing.T) {
	port := testnet.FreePort(t)
	clitest.NewShell(t, port).Serve("--nid 127.0.0.1@tcp --nid 127.0.10.2@tcp")
	client := clitest.NewShell(t, port)
	const line = "check $PORT --timeout 60 --source 127.0.10.1@tcp localhost 127.0.10.2 127.0.11.[1-250]@tcp"
	_, out, _ := client.Run(t.Context(), line)
	expectAll(t, out, "127.0.0.1@tcp (localhost): ok up to ping", fmt.Sprintf("250 NIDs: FAILED at connect, to port %d\n    NIDs:     127.0.11.[1-250]@tcp\n", port),
		"252 NIDs: 2 ok, 250 failed, 0 skipped")
	if strings.Count(out, "\n") > 15 {
		t.Errorf("want one group:\n%s", out)
	}
	code, out, _ := client.Run(t.Context(), line+" --failures")
	if code != cmdline.ExitFailure || strings.Contains(out, "ok up to") || strings.Contains(out, "note") || !strings.Contains(out, "250 failed") {
		t.Errorf("exit %d, want 1 and only the failures:\n%s", code, out)
	}
	_, out, _ = client.Run(t.Context(), "check $PORT --json 127.0.11.1")
	expectAll(t, out, fmt.Sprintf(`"port":%d`, port))
}

func TestCheckEndsWithTheVerdict(t *testing.T) {
	n := testnet.TCP(t)
	server := n.Start(t, 1)
	mgstest.ServeMDS(t, server)
	mgstest.Serve(t, server, "demo", new(mgstest.Log).Add(0, "demo-MDT0000", n.NID(1).String()).Add(0, "demo-OST0007", n.NID(2).String()))
	client := clitest.NewShell(t, n.Port)
	line := fmt.Sprintf("check $PORT --timeout 60 --failures 17@kfi,%v:/demo", n.NID(1))
	code, out, _ := client.Run(t.Context(), line)
	expectAll(t, out, ", serves demo-OST0007\n", fmt.Sprintf("\ndemo: would mount through %v; demo-OST0007 on %v is unreachable, so its files would hang\n", n.NID(1), n.NID(2)))
	if code != cmdline.ExitFailure {
		t.Errorf("exit %d, want 1 for the server that is down", code)
	}
	_, out, _ = client.Run(t.Context(), line+" --json")
	lines := strings.Split(strings.TrimSpace(out), "\n")
	expectAll(t, lines[len(lines)-1], fmt.Sprintf(`{"nid":"%v","ok":true,"stage":"filesystem"`, n.NID(1)))
}

func TestADaemonMakesNoCheckWorse(t *testing.T) {
	port := testnet.FreePort(t)
	clitest.NewShell(t, port).Serve("--nid 127.0.12.2@tcp")
	clitest.NewShell(t, port).Serve("--nid 127.0.12.3@tcp1")
	client := clitest.NewShell(t, port)
	client.Serve("--nid 127.0.12.1@tcp1")
	client.Shows("check $PORT --timeout 60 127.0.12.2@tcp 127.0.12.3@tcp1", "from 127.0.12.1@tcp1", "from 127.0.0.1@tcp", "tested without the daemon")
	client.Shows("check $PORT --timeout 60 --source 127.0.12.9@tcp1 127.0.12.3@tcp1", "from 127.0.12.9@tcp1")

	hung := clitest.NewShell(t, port)
	listener, err := net.Listen("unix", hung.Socket)
	must(t, err)
	defer func() { must(t, listener.Close()) }()
	hung.Shows("check $PORT --timeout 60 127.0.12.2@tcp", "ok up to ping")
}

func TestCheckAsConfigured(t *testing.T) {
	port := testnet.FreePort(t)
	router, client := clitest.NewShell(t, port), clitest.NewShell(t, port)
	router.Serve("--nid 127.0.13.1@tcp1 --nid 127.0.14.1@tcp2")
	router.OK("set routing 1")
	clitest.NewShell(t, port).Serve("--nid 127.0.14.2@tcp2")
	routes := client.File(fmt.Sprintf("options lnet accept_port=%d routes=\"tcp2 127.0.13.1@tcp1\"\n", port))
	client.Shows("check --timeout 60 --source 127.0.13.9@tcp1 --config "+routes+" 127.0.14.2@tcp2", "through 127.0.13.1@tcp1 (its 127.0.14.1@tcp2 is up)")
	client.Fails("check --config /nonexistent 127.0.14.2@tcp2", cmdline.ExitFailure, "/nonexistent")

	files := fstest.MapFS{"etc/modprobe.d/lustre.conf": {Data: []byte("options lnet networks=tcp7(lo)\n")}, "etc/modprobe.d/sound.conf": {Data: []byte("}")}}
	_, out, _ := client.Run(kernel.NewContext(t.Context(), kernel.Host{Files: files}), "check $PORT --timeout 60 192.0.2.2@tcp2")
	expectAll(t, out, "FAILED at local", "the LNet of this host's files has no net or route for tcp2", "/etc/modprobe.d/lustre.conf")
}

func TestCheckFindsTheHostsFileSystems(t *testing.T) {
	n := testnet.TCP(t)
	server := n.Start(t, 1)
	mgstest.ServeMDS(t, server)
	mgstest.Serve(t, server, "2024", new(mgstest.Log).Add(0, "2024-MDT0000", n.NID(1).String()))
	client := clitest.NewShell(t, n.Port)
	files := fstest.MapFS{"etc/fstab": {Data: fmt.Appendf(nil, "%v:/2024 /mnt/a lustre _netdev\n%[1]v:/gone /mnt/b lustre _netdev\n", n.NID(1))}}
	for args, want := range map[string]int{"": cmdline.ExitFailure, "/mnt/a/": 0, "/mnt/b": cmdline.ExitFailure, "/mnt/a --timeout 1ns": cmdline.ExitUnknown} {
		code, out, log := client.Run(kernel.NewContext(t.Context(), kernel.Host{Files: files}), "check $PORT --timeout 60 "+args)
		if code != want || strings.Contains(out, "2024: ") == (args == "/mnt/b") {
			t.Errorf("check %s: exit %d, want %d and the verdicts:\n%s%s", args, code, want, out, log)
		}
	}
	if code, _, log := client.Run(kernel.NewContext(t.Context(), kernel.Host{Files: fstest.MapFS{}}), "check"); code != cmdline.ExitUsage || !strings.Contains(log, "name a target") {
		t.Errorf("with no file system: exit %d, want 2:\n%s", code, log)
	}
}

func TestPingAsTheKernel(t *testing.T) {
	files := fstest.MapFS{
		"sys/module/lnet/refcnt": {}, "sys/kernel/debug/lnet/nis": {Data: []byte("192.0.2.1@tcp1 up -1 1 8 0 256 256 256\n")},
		"sys/kernel/debug/lnet/routes": {Data: []byte("o2ib -1 0 down 192.0.2.11@tcp1\no2ib -1 0 down 192.0.2.12@tcp1\n")},
	}
	ctx := kernel.NewContext(t.Context(), kernel.Host{Files: files, HasAddress: func(netip.Addr) bool { return true }})
	for target, want := range map[string]string{
		"192.0.2.2@tcp":     "the kernel's LNet has no net or route for tcp; it has 192.0.2.1@tcp1, a route to o2ib",
		"198.51.100.2@o2ib": "routes to o2ib are all down, through [192.0.2.11@tcp1 192.0.2.12@tcp1]",
	} {
		if code, _, log := clitest.NewShell(t, 0).Run(ctx, "ping "+target); code != cmdline.ExitFailure || !strings.Contains(log, want) {
			t.Errorf("ping %s: exit %d, want 1 and %q:\n%s", target, code, want, log)
		}
	}
}

func TestPingCount(t *testing.T) {
	port := testnet.FreePort(t)
	clitest.NewShell(t, port).Serve("--nid 127.0.15.2@tcp")
	client := clitest.NewShell(t, port)
	for range 2 {
		var got struct {
			Sent, Received int
			Retransmits    *int
			RTT            struct{ Min, P50, P99, Max float64 } `json:"rtt_us"`
		}
		out := client.OK("ping $PORT --count 5 --interval 1ms --json 127.0.15.2")
		must(t, json.Unmarshal([]byte(out), &got))
		if r := got.RTT; got.Sent != 5 || got.Received != 5 || got.Retransmits == nil || r.Min <= 0 || r.P50 < r.Min || r.P99 < r.P50 || r.Max < r.P99 {
			t.Errorf("want five answers with their times and retransmits: %s", out)
		}
		expectAll(t, client.Fails("ping $PORT -c 2 -i 1ms 127.0.15.3", cmdline.ExitFailure, "2 of 2 pings failed"), "2 sent, 0 received, 100% lost")
		if code, _, _ := client.Run(t.Context(), "stats show"); code != 0 {
			client.Serve("--nid 127.0.15.1@tcp")
		}
	}
	client.Fails("ping --count 0 127.0.15.2", cmdline.ExitUsage, "--count")
	client.Fails("ping --interval 1 127.0.15.2", cmdline.ExitUsage, "needs --count")
}
