package check_test

import (
	"fmt"
	"testing"
	"testing/fstest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/testing/mgstest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// serveFileSystem makes a node the MGS of demo, and an MDS.
func serveFileSystem(t *testing.T, node *lnet.Node, log *mgstest.Log) *mgstest.Server {
	t.Helper()
	mgstest.ServeMDS(t, node)
	return mgstest.Serve(t, node, "demo", log)
}

func TestVerdicts(t *testing.T) {
	const mgs, up, down, alsoDown = "10.0.0.2@o2ib", "10.0.0.3@o2ib", "10.0.0.8@o2ib", "10.0.0.9@o2ib"
	withMDT := func() *mgstest.Log { return new(mgstest.Log).Add(0, "demo-MDT0000", mgs) }
	for name, c := range map[string]struct {
		mount          string
		log            *mgstest.Log
		outcome, cause string
	}{
		"all is well":    {mgs + ":/demo/sub/dir", withMDT().Add(0, "demo-OST0000", up+",5@gni"), "ok", "would mount through " + mgs},
		"other nets":     {"10.0.0.2@tcp,17@kfi," + mgs + ":/demo", withMDT(), "ok", "would mount through " + mgs},
		"a standby MGS":  {up + ":" + mgs + ":/demo", withMDT(), "ok", "would mount through " + mgs},
		"a deactivation": {mgs + ":/demo", withMDT().Add(mgstest.Inactive, "demo-OST0000", down), "ok", "would mount through " + mgs},
		"what is down": {
			down + ":" + mgs + ":/demo", withMDT().Add(0, "demo-OST0006", alsoDown).Add(0, "demo-OST0007", alsoDown), "ok",
			"would mount through " + mgs + "; failover " + down + " is down; demo-OST0006, demo-OST0007 on " + alsoDown + " is unreachable, so its files would hang",
		},
		"half of a pair": {
			mgs + ":/demo", withMDT().Add(0, "demo-OST0000", down, up).Add(0, "demo-OST0001", up, down), "ok",
			"would mount through " + mgs + "; demo-OST0000 on " + down + " is unreachable, so its files would hang unless it runs on its failover partner, which answers; " +
				"demo-OST0001 has the failover partner " + down + ", which is unreachable",
		},
		"no MDT": {
			mgs + ":/demo", new(mgstest.Log).Add(0, "demo-MDT0000", down), "no-target",
			"would not mount, though the MGS " + mgs + " answers: a mount needs demo-MDT0000; demo-MDT0000 on " + down + " is unreachable, so its files would hang",
		},
		"an OST on another net": {
			mgs + ":/demo", withMDT().Add(0, "demo-OST0000", "10.0.0.3@tcp"), "no-target",
			"would not mount, though the MGS " + mgs + " answers: before 2.17, Lustre needs a net for the first server of every target, and demo-OST0000 has none; " +
				"demo-OST0000 on 10.0.0.3@tcp is on no net that this client has or routes to",
		},
		"a deactivated OST on another net": {
			mgs + ":/demo", withMDT().Add(mgstest.Inactive, "demo-OST0000", "10.0.0.3@tcp"), "not-tested",
			"no verdict, since it depends on the release: before 2.17, Lustre needs a net for the first server of demo-OST0000, and this client has none",
		},
		"the MDT is not mounted": {
			mgs + ":/demo", new(mgstest.Log).Add(0, "demo-MDT0000", up), "no-target",
			"would not mount, though the MGS " + mgs + " answers: a mount needs demo-MDT0000; demo-MDT0000 is not mounted on " + up + ", so its files would hang",
		},
		"the MDT has failed over": {mgs + ":/demo", new(mgstest.Log).Add(0, "demo-MDT0000", up, mgs), "ok", "would mount through " + mgs},
		"another name":            {mgs + ":/nosuchfs", withMDT(), "no-filesystem", "would not mount: there is no such file system as nosuchfs on the MGS " + mgs},
		"no MGS there":            {up + ":/demo", withMDT(), "no-mgs", "would not mount: " + up + ": it answers a ping, but takes no request for an MGS"},
		"the MGS is down":         {down + ":/demo", withMDT(), "no-mgs", "would not mount: no NID of the MGS can be reached"},
		"no net":                  {"10.0.0.2@tcp:/demo", withMDT(), "no-interface", "would not mount: this client has no net or route for any NID of the MGS"},
		"a bad name": {
			mgs + ":/de\x1bmo", withMDT(), "no-filesystem",
			`would not mount: there is no such file system as "de\x1bmo": a name has up to 8 letters, digits, '-' and '_'`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, func(t *testing.T, site *testnet.Site) {
				served := serveFileSystem(t, site.Start(t, testnet.NIDs(mgs)), c.log)
				mgstest.ServeOSS(t, site.Start(t, testnet.NIDs(up)))
				results := run(t, asConfigured(t, site), c.mount)
				verdict := results[len(results)-1:]
				expect(t, verdict, "filesystem "+c.outcome)
				if verdict[0].Cause != c.cause || served.Exports() != 0 {
					t.Errorf("got %q and %d exports,\nwant %q and none", verdict[0].Cause, served.Exports(), c.cause)
				}
			})
		})
	}
}

func TestServersAreListedWithTheirTargets(t *testing.T) {
	n := testnet.TCP(t)
	log := new(mgstest.Log).Add(0, "demo-MDT0000", n.NID(1).String()).Add(0, "demo-OST0000", n.NID(2).String()+",127.0.0.9@o2ib", n.NID(1).String())
	serveFileSystem(t, n.Start(t, 1), log)
	mgstest.ServeOSS(t, n.Start(t, 2))
	results := run(t, options(n), fmt.Sprintf("17@kfi,%v:/demo", n.NID(1)))
	expect(t, results, "local skipped", "ping ok", "ping ok", "local skipped", "filesystem ok")
	got := fmt.Sprint(results[1].Targets, results[2].Targets, results[4].NID)
	if want := fmt.Sprint("[demo-MDT0000 demo-OST0000] [demo-OST0000]", n.NID(1)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAMountThroughRouters(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		routers, node, mount := startRouters(t, site), site.Start(t, server), server[0].String()+":/demo"
		served := mgstest.Serve(t, node, "demo", new(mgstest.Log).Add(0, "demo-MDT0000", server[0].String()))
		expect(t, run(t, asConfigured(t, site), mount), "ping ok", "ping ok", "filesystem no-return-route")
		must(t, node.Close(t.Context()))
		if served.Exports() != 0 {
			t.Error("the check has connected to an MGS from which it could not disconnect")
		}

		serveFileSystem(t, site.Start(t, server, toClients), new(mgstest.Log).Add(0, "demo-MDT0000", server[0].String()))
		swallow(t, routers[0])
		results := run(t, check.Options{Node: site.Start(t, client, toServers)}, mount)
		expect(t, results, "ping gateway", "ping ok", "filesystem ok")
		expectCause(t, results[2], "; the way through the gateway 10.0.0.11@o2ib fails")
	})
}

func TestTheOtherLogsOfAMount(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		const mgs = "10.0.0.2@o2ib"
		served := serveFileSystem(t, site.Start(t, testnet.NIDs(mgs)), new(mgstest.Log).Add(0, "demo-MDT0000", mgs).Add(0, "demo-OST0001", "10.0.0.9@o2ib"))
		served.SetLog("params", new(mgstest.Log).AddSetting(mgstest.Parameter, "general", "osc.demo-OST0001*.active=0"))
		expect(t, run(t, asConfigured(t, site), mgs+":/demo"), "ping ok", "filesystem ok")
		served.SetLog("demo-sptlrpc", new(mgstest.Log).AddSetting(mgstest.Security, "demo", "srpc.flavor.default.cli2mdt=krb5p"))
		results := run(t, asConfigured(t, site), mgs+":/demo")
		expect(t, results, "ping ok", "filesystem not-tested")
		expectCause(t, results[1], "krb5p")
	})
}

func TestAMuteMGSFails(t *testing.T) {
	for answered, want := range []string{"silent", "silent", "silent", "bulk", "bulk"} {
		onSite(t, func(t *testing.T, site *testnet.Site) {
			const mgs = "10.0.0.2@o2ib"
			served := serveFileSystem(t, site.Start(t, testnet.NIDs(mgs)), new(mgstest.Log).Add(0, "demo-MDT0000", mgs))
			served.DropReplies(func(request int) bool { return request > answered })
			expect(t, run(t, asConfigured(t, site), mgs+":/demo"), "ping ok", "filesystem "+want)
		})
	}
}

func TestADeadFailoverDoesNotUseUpTheTimeout(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		const mgs, dead = "10.0.0.2@o2ib", "10.0.0.3@o2ib"
		serveFileSystem(t, site.Start(t, testnet.NIDs(mgs)), new(mgstest.Log).Add(0, "demo-MDT0000", mgs, dead))
		site.Start(t, testnet.NIDs(dead))
		site.Sim.SetSilent(nid.MustParse(dead).Addr(), true)
		o, began := asConfigured(t, site), time.Now()
		o.Timeout = time.Minute
		results := run(t, o, dead+":"+mgs+":/demo")
		if took := time.Since(began); took > 5*time.Second || !results[0].Failed() || !results[2].OK {
			t.Errorf("after %v got %+v, want the failover failed and a mount within 5 s", took, results)
		}
	})
}

func TestATargetThatHasMovedToTheClientsNet(t *testing.T) {
	for version, want := range map[string]string{"2.17.0": "filesystem ok", "2.15.8": "filesystem no-target"} {
		onSite(t, func(t *testing.T, site *testnet.Site) {
			const mgs, oss = "10.0.0.2@o2ib", "10.0.0.3@o2ib"
			served := serveFileSystem(t, site.Start(t, testnet.NIDs(mgs)), new(mgstest.Log).Add(0, "demo-MDT0000", mgs).Add(0, "demo-OST0000", "10.0.0.3@tcp"))
			mgstest.ServeOSS(t, site.Start(t, testnet.NIDs(oss)))
			ctx := kernel.NewContext(t.Context(), kernel.Host{Files: fstest.MapFS{"sys/fs/lustre/version": {Data: []byte(version)}}})
			results, err := check.Run(ctx, []string{mgs + ":/demo"}, asConfigured(t, site))
			must(t, err)
			expect(t, results, "ping ok", "local no-interface", want)
			served.Restart(0, nid.MustParse(oss))
			results, err = check.Run(ctx, []string{mgs + ":/demo"}, asConfigured(t, site))
			must(t, err)
			expect(t, results, "ping ok", "ping ok", want)
		})
	}
}
