package test

// Faults of the planted-fault suite, on real RDMA and beside a real kernel, whose own mount judges "would mount".

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// mountTime is how long a mount may take before it counts as hung. A sound one takes under a second.
const mountTime = 10 * time.Second

// mountSite has a stock client in guest A, and the stock servers of the file system demo in B.
type mountSite struct {
	client, server guest
	release        *lab.Lustre
	net            string
}

// mountFault is one kind of fault. In its lines DEVICE, SUBNET and NET stand for those of the site.
type mountFault struct {
	name string
	// source is the mount string, if it is not the right one.
	source string
	// plant and repair run on the server, or else on the client. The server's faults that have no repair add up.
	onClient      bool
	plant, repair string
	mounts        bool
	// fault is one that check must report. If it is empty, check must pass.
	fault string
}

func dropOnInput(match string) string {
	return "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c " + match + " drop'"
}

const noFirewall = "nft delete table ip t"

var mountFaults = []mountFault{
	{name: "none", mounts: true},
	{name: "debugfs is closed", onClient: true, plant: "umount /sys/kernel/debug", repair: "mount -t debugfs none /sys/kernel/debug", mounts: true},
	{name: "the file system has another name", source: "SUBNET.2@NET:/other", fault: "no-filesystem"},
	{name: "the client lacks the net", source: "SUBNET.2@NET5:/demo", fault: "no-interface"},
	{name: "the failover MGS is down", source: "SUBNET.2@NET:SUBNET.99@NET:/demo", mounts: true, fault: "unreachable"},
	{name: "the OSTs are not mounted", plant: "umount /run/targets/OST0 /run/targets/OST1", mounts: true, fault: "no-service"},
	{name: "the OSTs are deactivated", plant: "lctl set_param -P 'osc.demo-OST*.active=0'", mounts: true},
	{name: "a firewall drops large packets", plant: dropOnInput("meta length gt 1500"), onClient: true, fault: "bulk"},
	{name: "the MGS is down", source: "SUBNET.98@NET:/demo", fault: "unreachable"},
	{name: "the MGS has no LNet", source: "SUBNET.22@NET:/demo", fault: "no-listener"},
	{name: "a firewall drops LNet", plant: dropOnInput("th dport { 988, 4791 }"), repair: noFirewall, fault: "filtered"},
	{name: "the client's link is down", onClient: true, plant: "ip link set DEVICE down", fault: "no-interface"},
	{name: "the MDT is not mounted", plant: "umount /run/targets/MDT0", fault: "no-target"},
	{name: "the MGS is not mounted", plant: "umount /run/targets/MGT0", fault: "no-mgs"},
}

func TestInteropMount(t *testing.T) {
	for _, release := range stockReleases(t) {
		if len(release.MissingForFileSystem()) > 0 {
			continue // TestInteropFileSystem says so
		}
		for _, net := range nets {
			t.Run(release.Name+"/"+net, func(t *testing.T) {
				t.Parallel()
				s := bootMountSite(t, release, net, net)
				if net == "tcp" {
					t.Run("the client's firewall lets no server in", func(t *testing.T) { s.in(t).testFirstContact() })
				}
				s.awaitMount() // the first waits for the targets to find each other
				for _, f := range mountFaults {
					t.Run(f.name, func(t *testing.T) { s.in(t).try(f) })
				}
				s.server.wantSoundKernel()
			})
		}
		t.Run(release.Name+"/a mounted client", func(t *testing.T) {
			t.Parallel()
			testMountedClient(t, release)
		})
	}
}

// bootMountSite gives the servers formatNet while their targets register, and so that one's NID is in the MGS's log.
func bootMountSite(t *testing.T, release *lab.Lustre, net, formatNet string) mountSite {
	t.Helper()
	pair := ownPair(t, theLab(t), stockMemory)
	s := mountSite{guest{pair.A, t}, guest{pair.B, t}, release, net}
	var both errgroup.Group
	both.Go(func() error { return s.load(s.client, net) })
	both.Go(func() error { return s.load(s.server, formatNet) })
	must(t, both.Wait())
	must(t, lab.ServeFileSystem(s.server.ctx(), s.server.Guest, "demo", s.server.NID(formatNet)))
	return s
}

func (s mountSite) load(g guest, net string) error {
	g.addAddresses()
	if err := s.release.Load(g.ctx(), g.Guest, nil); err != nil {
		return err
	}
	if _, err := g.Output(g.ctx(), fmt.Sprintf("modprobe nf_tables; lnetctl net add --net %s --if %s", net, devices[net])); err != nil {
		return err
	}
	return s.release.LoadFileSystem(g.ctx(), g.Guest)
}

func (s mountSite) in(t *testing.T) mountSite {
	s.client.t, s.server.t = t, t
	return s
}

func (s mountSite) expand(line string) string {
	subnet := map[string]string{"o2ib": "192.0.2", "tcp": "198.51.100"}[s.net]
	return strings.NewReplacer("DEVICE", devices[s.net], "SUBNET", subnet, "NET", s.net).Replace(line)
}

// judge runs check, and returns its verdict on the mount, its exit status, and its faults.
func (s mountSite) judge(arguments string) (verdict check.Result, status int, faults []string) {
	s.client.t.Helper()
	out, err := s.client.Run(s.client.ctx(), "lnetd check --json --timeout 8 "+arguments)
	must(s.client.t, err)
	for _, r := range parseLines[check.Result](s.client.t, out.Stdout) {
		if verdict = r; r.Failed() {
			faults = append(faults, string(r.Fault))
		}
	}
	if verdict.Stage != check.StageFileSystem {
		s.client.t.Fatalf("check %s gave no verdict:\n%s%s", arguments, out.Stdout, out.Stderr)
	}
	return verdict, out.Code, faults
}

func (s mountSite) try(f mountFault) {
	t, place := s.client.t, s.server
	if f.onClient {
		place = s.client
	}
	source := s.server.NID(s.net) + ":/demo"
	if f.source != "" {
		source = s.expand(f.source)
	}
	place.sh(s.expand(f.plant))
	verdict, status, faults := s.judge(source)
	// Only the kernel can ask from its NID on o2ib, so there a second address has to.
	if s.net == "o2ib" && verdict.Verdict == check.Unknown {
		verdict, status, faults = s.judge("--source " + s.client.alias(s.net) + " " + source)
	}
	mounts, hangs := s.mount(source)
	if mounts != f.mounts {
		t.Errorf("the kernel mounts: %v, so the fault is not as it was meant", mounts)
	}
	if verdict.Verdict == check.Unknown || verdict.OK != mounts {
		t.Errorf("the kernel mounts: %v, and check says: %s", mounts, verdict.Cause)
	}
	if isSound := f.fault == ""; isSound != (status == 0) || (!isSound && !slices.Contains(faults, f.fault)) {
		t.Errorf("got the status %d and the faults %q, want %q: %s", status, faults, f.fault, verdict.Cause)
	}
	place.sh(s.expand(f.repair))
	switch {
	case mounts:
		s.client.sh("umount -f /mnt")
	case hangs || f.onClient: // such a mount cannot be killed, and holds up the next for minutes
		must(t, s.client.Crash(s.client.ctx()))
		must(t, s.load(s.client, s.net))
	}
}

// testFirstContact needs a server that has not met the client. It then pings the kernel before it replies to check, and must not have to dial.
func (s mountSite) testFirstContact() {
	s.client.sh(dropOnInput("tcp dport 988"))
	verdict, status, faults := s.judge(s.server.NID(s.net) + ":/demo")
	if !verdict.OK || status != 1 || !slices.Equal(faults, []string{"no-dial-back"}) {
		s.client.t.Errorf("got the status %d and the faults %q, want only no-dial-back: %s", status, faults, verdict.Cause)
	}
	if dials := s.server.sh("ss -Htn state syn-sent"); dials != "" {
		s.client.t.Errorf("the check has left the server with a dial that hangs:\n%s", dials)
	}
	s.awaitMount()
	s.client.sh(noFirewall)
}

func (s mountSite) awaitMount() {
	s.client.await("mount.lustre " + s.server.NID(s.net) + ":/demo /mnt")
	s.client.sh("umount -f /mnt")
}

func (s mountSite) mount(source string) (works, hangs bool) {
	mount, err := s.client.Start(s.client.ctx(), "mount.lustre "+source+" /mnt && stat /mnt")
	must(s.client.t, err)
	ctx, cancel := context.WithTimeout(s.client.t.Context(), mountTime)
	defer cancel()
	status, err := mount.Wait(ctx)
	return err == nil && status.Code == 0, err != nil
}

// testMountedClient formats the targets on a net that the client lacks, so that only the table for imperative recovery leads to them.
func testMountedClient(t *testing.T, release *lab.Lustre) {
	s := bootMountSite(t, release, "tcp", "o2ib")
	server := s.server.NID("tcp")
	s.server.sh("lnetctl net add --net tcp --if eth1")
	s.awaitMount()
	s.try(mountFault{mounts: true})

	s.client.sh("lnetctl net add --net o2ib --if eth0; mount.lustre " + server + ":/demo /mnt; stat /mnt")
	s.client.sh("tc qdisc add dev eth1 root netem loss 3%")
	for range 3 {
		if verdict, _, _ := s.judge("/mnt"); !verdict.OK {
			t.Errorf("with 3%% loss on one of two rails, check says: %s", verdict.Cause)
		}
	}
	s.client.sh("tc qdisc del dev eth1 root")

	s.server.sh("umount /run/targets/OST1")
	s.client.await("lctl set_param 'osc.*OST0001*.ping=1'; lctl get_param 'osc.*OST0001*.import' | grep -E 'state: (DISCONN|CONNECTING)'")
	if _, status, faults := s.judge(""); status != 1 || !slices.Contains(faults, "disconnected") {
		t.Errorf("with an OST gone, got the status %d and the faults %q", status, faults)
	}
	s.server.wantSoundKernel()
}
