package check_test

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// fakeKernel shows a node as the kernel's LNet.
type fakeKernel struct {
	kernel.Device
	node   *lnet.Node
	files  fstest.MapFS
	health map[nid.NID]int
	hangs  bool
	stale  []kernel.PeerNI
}

func newFakeKernel(node *lnet.Node) *fakeKernel {
	nis, routes := "nid status alive refs peer rtr max tx min\n", "Routing disabled\nnet hops priority state router\n"
	for _, id := range node.NIDs() {
		nis += fmt.Sprintf("%v up -1 1 8 0 256 256 256\n", id)
	}
	for _, r := range node.Routes() {
		routes += fmt.Sprintf("%v -1 0 %s %v\n", r.Net, map[bool]string{true: "up", false: "down"}[r.Up], r.Gateway)
	}
	return &fakeKernel{node: node, files: fstest.MapFS{
		"sys/module/lnet/refcnt": {}, "sys/kernel/debug/lnet/nis": {Data: []byte(nis)}, "sys/kernel/debug/lnet/routes": {Data: []byte(routes)},
	}}
}

func (k *fakeKernel) Ping(ctx context.Context, from, to nid.NID) (reply kernel.Reply, _ error) {
	if k.hangs {
		<-ctx.Done()
	}
	answer, err := k.node.Ping(ctx, to, lnet.PingOptions{Source: from})
	if err != nil {
		return reply, fs.ErrInvalid
	}
	for _, ni := range answer.NIs {
		reply.NIDs = append(reply.NIDs, ni.NID)
	}
	return reply, nil
}

func (k *fakeKernel) LocalHealth(id nid.NID) (int, error) {
	if health, known := k.health[id]; known {
		return health, nil
	}
	return 0, fs.ErrNotExist
}

func (k *fakeKernel) Peer(ids ...nid.NID) ([]kernel.PeerNI, error) {
	id := ids[0]
	health, err := k.LocalHealth(id)
	if err != nil {
		return nil, err
	}
	return append([]kernel.PeerNI{{NID: id, Health: health}}, k.stale...), nil
}

func (k *fakeKernel) Node() (localnode.Node, error) { return localnode.Node{}, fs.ErrPermission }

func (k *fakeKernel) check(t *testing.T, site *testnet.Site, targets ...string) []check.Result {
	t.Helper()
	ctx := kernel.NewContext(t.Context(), kernel.Host{Files: k.files, Device: k, HasAddress: func(netip.Addr) bool { return true }})
	results, err := check.Run(ctx, targets, check.Options{NodeOptions: []lnet.Option{lnet.WithFabric(site.Sim.Open)}})
	must(t, err)
	for _, c := range k.node.Connections() {
		if strings.Contains(c.LastFailure, "lost the connection") && c.Peer.NID != gateways[1][0] {
			t.Errorf("the check has cost the kernel a connection: %+v", c)
		}
	}
	return results
}

func expectCause(t *testing.T, r check.Result, want string) {
	t.Helper()
	if !strings.Contains(r.Cause, want) {
		t.Errorf("want %q in the cause of %+v", want, r)
	}
}

func TestJudgesAsTheKernel(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		site.Start(t, testnet.NIDs("10.0.0.2@o2ib"))
		site.Start(t, testnet.NIDs("10.0.0.3@o2ib5"))
		k := newFakeKernel(site.Start(t, client))
		k.health = map[nid.NID]int{nid.MustParse("10.0.0.2@o2ib"): 400}
		results := k.check(t, site, "10.0.0.2@o2ib", "10.0.0.3@o2ib5")
		expect(t, results, "ping ok", "local no-interface")
		expectNote(t, results[0], "the kernel sent the ping")
		expectCause(t, results[1], "this client has no net or route for o2ib5")
		if r := results[0]; r.Source != client[0] || !strings.Contains(fmt.Sprint(r.Warnings), "10.0.0.2@o2ib at 400 of 1000") {
			t.Errorf("want the kernel's NID and its view of the peer's health in %+v", r)
		}

		k.stale = []kernel.PeerNI{{NID: nid.MustParse("10.0.0.77@o2ib")}}
		expect(t, k.check(t, site, "10.0.0.2@o2ib"), "local stale-peer")

		k.hangs = true
		began := time.Now()
		expect(t, k.check(t, site, "10.0.0.2@o2ib"), "ping silent")
		if took := time.Since(began); took > 10500*time.Millisecond {
			t.Errorf("the check took %v with a kernel that hangs", took)
		}
	})
}

func TestTheKernelsRoutes(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		routers := startRouters(t, site)
		site.Start(t, server, toClients)
		node := site.Start(t, client, toServers)
		results := newFakeKernel(node).check(t, site, server[0].String())
		expect(t, results, "ping ok", "ping ok")
		expectNote(t, results[0], "it chooses their gateway")

		must(t, routers[1].Close(t.Context()))
		time.Sleep(time.Second)
		results = newFakeKernel(node).check(t, site, server[0].String())
		expect(t, results, "ping ok", "connect no-listener")
		expectCause(t, results[1], "the gateway 10.0.0.12@o2ib fails")
	})
}

func TestAKernelThatCannotBeRead(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		k := newFakeKernel(site.Start(t, client))
		k.files = fstest.MapFS{"sys/module/lnet/refcnt": {}}
		expectNote(t, k.check(t, site, "0@lo")[0], "its nets and routes were not seen")
	})
}

func TestTargetsOfAMountedClient(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		site.Start(t, testnet.NIDs("10.0.0.2@o2ib"))
		k := newFakeKernel(site.Start(t, client))
		results := k.check(t, site, "10.0.0.2@o2ib:/demo")
		expect(t, results, "ping ok", "filesystem not-tested")
		expectCause(t, results[1], "were not listed")

		const text = "import:\n    target: %s_UUID\n    state: %s\n    connection:\n       failover_nids: [ %s ]\n"
		k.files["proc/fs/lustre/mdc/demo-MDT0000-mdc-ffff1/import"] = &fstest.MapFile{Data: fmt.Appendf(nil, text, "demo-MDT0000", "FULL", "10.0.0.2@o2ib")}
		k.files["sys/kernel/debug/lustre/osc/demo-OST0007-osc-ffff1/import"] = &fstest.MapFile{Data: fmt.Appendf(nil, text, "demo-OST0007", "DISCONN", `"10.0.0.7@o2ib"`)}
		results = k.check(t, site, "10.0.0.2@o2ib:/demo")
		expect(t, results, "ping ok", "address unreachable", "mounted disconnected", "filesystem ok")
		expectCause(t, results[2], "demo-OST0007 is DISCONN")
		expectCause(t, results[3], "demo-OST0007 on 10.0.0.7@o2ib is unreachable, so its files would hang")
	})
}
