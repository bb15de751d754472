package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/test/internal/lab"
)

const (
	// sampleMiB is the size of /run/sample, the random data from which a client writes its large files.
	sampleMiB = 8
	// smallFiles is the number of files in /run/small, of 1 to 40 KiB each.
	smallFiles = 100
	// dropCaches makes a client fetch all data and metadata from the servers again.
	dropCaches = "lctl set_param -n 'ldlm.namespaces.*-[om][sd]c-[0-9a-f]*.lru_size=clear'; echo 1 >/proc/sys/vm/drop_caches"
)

// failedRPC matches what Lustre logs when an RPC or its bulk transfer fails, at a client or at a server.
var failedRPC = regexp.MustCompile(`(?i).*(Request sent has|Connection to .* was lost|Connection restored|reconnecting|evict|bulk.*(error|timeout)|(error|timeout).*bulk|_callback\(\)|checksum).*`)

// TestInteropFileSystem puts two real file systems behind two lnetd routers.
// Each kernel serves one and mounts the other's, so every step has a client on o2ib and a client on tcp.
func TestInteropFileSystem(t *testing.T) {
	for _, release := range stockReleases(t) {
		t.Run(release.Name, func(t *testing.T) {
			if missing := release.MissingForFileSystem(); len(missing) > 0 {
				t.Skipf("not run: this Lustre folder has no servers; it lacks %s", strings.Join(missing, ", "))
			}
			c := bootChain(t, release)
			f := fileSystems{release: release, owner: c.middle, routers: map[string]*lab.Process{}}
			for _, digit := range []string{"1", "2"} {
				f.startRouter(digit)
				c.addRoutes(digit)
			}
			f.mount(c)
			// Each step needs the routers as the one before should have left them.
			c.undisturbedStep("check lists the targets", f.testCheck)
			_ = c.step("striped, direct and small files", f.testFiles) &&
				c.step("a router is drained and restarted", f.testDrain) &&
				c.step("a router is killed", f.testKill) &&
				c.step("a router is frozen", f.testFreeze) &&
				c.step("beside a kernel router", f.testRates)
			c.wantSoundKernels()
		})
	}
}

// fileSystems is the state that the steps of TestInteropFileSystem share.
type fileSystems struct {
	release *lab.Lustre
	owner   guest // the middle guest in the parent test, so that a router outlives the step that starts it
	routers map[string]*lab.Process
}

func (f fileSystems) startRouter(digit string) { f.routers[digit] = f.owner.router(digit) }

// mount gives each kernel the other's file system at /mnt, with files striped over both OSTs.
func (f fileSystems) mount(c chain) {
	c.atBothEnds(func(e kernelEnd) error {
		if err := f.release.LoadFileSystem(e.ctx(), e.Guest); err != nil {
			return err
		}
		return lab.ServeFileSystem(e.ctx(), e.Guest, e.net, e.NID(e.net))
	})
	servers := map[string]string{"o2ib": c.ib.NID("o2ib"), "tcp": c.eth.NID("tcp")}
	c.atBothEnds(func(e kernelEnd) error {
		// Lustre's own checksums are off, or it would repeat a damaged transfer and so hide it.
		_, err := e.Output(e.ctx(), fmt.Sprintf(`set -e; mount.lustre %s:/%s /mnt; lctl set_param 'osc.*.checksums=0'
			until lfs setstripe -c 2 /mnt/probe && [ $(lfs getstripe -c /mnt/probe) = 2 ]; do rm -f /mnt/probe; sleep 1; done
			lfs setstripe -c 2 -S 1M /mnt
			head -c %dM /dev/urandom >/run/sample; mkdir /run/small
			head -c %[4]d000 /run/sample | split -b 1000 - /run/small/a; tail -c $((%[4]d * 40000)) /run/sample | split -b 40000 - /run/small/b`,
			servers[e.remote], e.remote, sampleMiB, smallFiles/2))
		return err
	})
}

// atBothClients runs a script in both kernels at once.
func (c chain) atBothClients(script string) {
	c.t.Helper()
	c.atBothEnds(func(e kernelEnd) error {
		_, err := e.Output(e.ctx(), "set -e; "+script)
		return err
	})
}

// wantNoFailedRPC looks at all that both kernels have logged since they mounted.
func (c chain) wantNoFailedRPC() {
	c.t.Helper()
	for _, e := range c.ends() {
		if failures := e.failedRPCs(); len(failures) > 0 {
			c.t.Errorf("want no failed RPC in the log of the kernel on %s, got:\n%s", e.net, strings.Join(failures, "\n"))
		}
	}
}

func (g guest) failedRPCs() []string {
	g.t.Helper()
	return failedRPC.FindAllString(g.sh("dmesg | sed -n '/Mounted .*-client/,$p'"), -1)
}

func (fileSystems) testFiles(c chain) {
	c.atBothClients(`dd if=/run/sample of=/mnt/buffered bs=1000000 conv=fsync; dd if=/run/sample of=/mnt/direct bs=4M oflag=direct
		cp -r /run/small /mnt/small; sync -f /mnt
		` + dropCaches + `
		[ $(lfs getstripe -c /mnt/buffered) = 2 ]; [ $(lfs getstripe -c /mnt/direct) = 2 ]
		dd if=/mnt/buffered bs=4M iflag=direct | cmp - /run/sample; cmp /mnt/direct /run/sample; diff -r /run/small /mnt/small`)
	for _, digit := range []string{"1", "2"} {
		if routed := c.middle.routerStats(digit).RoutedBytes; routed < sampleMiB<<20 {
			c.t.Errorf("router %s passed on %d bytes, want at least %d MiB of the %d", digit, routed, sampleMiB, 8*sampleMiB)
		}
	}
	c.wantNoFailedRPC()
}

// roundsOfIO writes files and reads an old one until /run/stop appears. Each file begins with its round's
// number, so that a block of one round cannot pass for a block of another.
const roundsOfIO = `set -e; rm -f /run/stop; mkdir /mnt/$1; round=0
	until [ -e /run/stop ]; do
		round=$((round + 1)); flag=conv=fsync; [ $((round % 2)) = 0 ] || flag=oflag=direct
		{ seq $round; cat /run/sample; } | dd of=/mnt/$1/$round bs=4M count=1 iflag=fullblock $flag status=none & writer=$!
		dd if=/mnt/direct bs=2M count=1 iflag=direct status=none | cmp -n 2M - /run/sample
		wait $writer; echo $round
	done`

// underIO calls disturb while both clients write and read through the router. No call may fail, and no byte may differ.
func (c chain) underIO(folder, digit string, disturb func()) {
	c.t.Helper()
	var loads []*lab.Process
	for _, e := range c.ends() {
		loads = append(loads, e.start("sh -c '"+roundsOfIO+"' sh "+folder))
	}
	for _, load := range loads {
		must(c.t, load.Await(c.middle.ctx(), "1\n"))
	}
	c.middle.awaitForwarding(digit)
	disturb()
	for _, e := range c.ends() {
		e.sh("touch /run/stop")
	}
	for i, e := range c.ends() {
		rounds := strings.Count(e.finish(loads[i]).Stdout, "\n")
		c.t.Logf("the client on %s wrote %d files of 4 MiB; its kernel has logged %d lines on failed RPCs so far", e.net, rounds, len(e.failedRPCs()))
		e.sh(fmt.Sprintf("echo %d >/run/rounds", rounds))
	}
}

// wantIntact compares the files that underIO wrote with what they should hold, and removes them.
func (c chain) wantIntact(folder string) {
	c.t.Helper()
	c.atBothClients(fmt.Sprintf(`%s
		for round in $(seq $(cat /run/rounds)); do { seq $round; cat /run/sample; } | head -c 4M | cmp - /mnt/%s/$round; done
		rm -r /mnt/%[2]s`, dropCaches, folder))
}

func (f fileSystems) testDrain(c chain) {
	c.underIO("drain", "1", func() {
		began := time.Now()
		c.middle.sh(onRouter("1", "routing drain"))
		c.t.Logf("the drain took %.1f s", time.Since(began).Seconds())
		c.awaitRoutes("1", "down")
		c.middle.stop(f.routers["1"])
		c.middle.awaitForwarding("2")
		f.startRouter("1")
		c.awaitRoutes("1", "up")
		c.middle.awaitForwarding("1")
	})
	c.wantIntact("drain")
	c.wantNoFailedRPC()
}

// interrupt stops a router under I/O once it reports messages in transit, and then sends it a second signal.
// The pause between the two lets RPCs gather in the router, so that a SIGKILL too is sure to lose some.
func (f fileSystems) interrupt(c chain, folder, digit string, then syscall.Signal) {
	c.t.Helper()
	failures := func() int { return len(c.ib.failedRPCs()) + len(c.eth.failedRPCs()) }
	before := failures()
	var began time.Time
	c.underIO(folder, digit, func() {
		c.middle.sh(fmt.Sprintf(`until %s | grep -q '"in_transit":[1-9]'; do :; done; kill -STOP %d; sleep 3; kill -%d %[2]d`,
			onRouter(digit, "routing show --json"), f.routers[digit].PID, then))
		began = time.Now()
	})
	c.t.Logf("the calls that were under way ended within %.0f s", time.Since(began).Seconds())
	if failures() == before {
		c.t.Error("want the fault to have cost an RPC, or it has tested nothing, but neither kernel has logged one")
	}
}

func (f fileSystems) testKill(c chain) {
	f.interrupt(c, "kill", "1", syscall.SIGKILL)
	c.wantIntact("kill")
	f.startRouter("1")
	c.awaitRoutes("1", "up")
}

func (f fileSystems) testFreeze(c chain) {
	thaw := func() { c.middle.signal(f.routers["2"], syscall.SIGCONT) }
	defer thaw() // after a failure too, or the router could not be stopped
	f.interrupt(c, "freeze", "2", syscall.SIGSTOP)
	thaw() // before the comparison, since what the router still holds must do no harm when it arrives late
	c.awaitRoutes("2", "up")
	c.wantIntact("freeze")
}

// testRates logs the rates through one lnetd router and through a kernel router, which take turns.
func (f fileSystems) testRates(c chain) {
	must(c.t, f.release.LoadRouter(c.middle.ctx(), c.middle.Guest))
	c.deleteRoutes("1")
	c.deleteRoutes("2")
	rates, costs := map[string][]float64{}, map[string][]float64{}
	routers := []struct{ name, digit string }{{"lnetd", "1"}, {"the kernel", ""}}
	for range 3 {
		for _, router := range routers {
			c.addRoutes(router.digit)
			for _, e := range c.ends() {
				for op, files := range map[string]string{"write": "if=/run/sample of=/mnt/direct oflag=direct conv=notrunc", "read": "if=/mnt/direct of=/dev/null iflag=direct"} {
					key, before := router.name+e.net+op, c.middle.instructions()
					rates[key] = append(rates[key], e.copyRate(files))
					costs[key] = append(costs[key], (c.middle.instructions()-before)/sampleMiB/1e6)
				}
			}
			c.deleteRoutes(router.digit)
		}
	}
	c.wantAKernelRoutersBytes()
	for _, net := range nets {
		for _, op := range []string{"write", "read"} {
			c.t.Logf("direct %s by the client on %s, in MiB/s: %.1f through lnetd, %.1f through the kernel", op, net, rates["lnetd"+net+op], rates["the kernel"+net+op])
			if *countsInstructions {
				c.t.Logf("the router's instructions for a MiB, in millions: %.2f with lnetd, %.2f with the kernel", costs["lnetd"+net+op], costs["the kernel"+net+op])
			}
		}
	}
}

// wantAKernelRoutersBytes has the probes follow a write in on one rail, and out on the other.
func (c chain) wantAKernelRoutersBytes() {
	c.addRoutes("")
	defer c.deleteRoutes("")
	top := c.middle.start("lnetd top --kernel --json --interval 1")
	must(c.t, top.Await(c.middle.ctx(), "interfaces"))
	for began := time.Now(); time.Since(began) < 8*time.Second; {
		c.eth.copyRate("if=/run/sample of=/mnt/direct oflag=direct conv=notrunc")
	}
	status, err := top.Stop(c.middle.ctx())
	must(c.t, err)
	if !slices.ContainsFunc(parseLines[activity.Frame](c.t, status.Stdout), func(f activity.Frame) bool {
		ib, eth := f.Interfaces[0].Traffic, f.Interfaces[1].Traffic
		if f.Interfaces[0].NID.String() != c.middle.NID("o2ib") {
			ib, eth = eth, ib
		}
		return eth.Received.Bytes > 1<<19 && ib.Sent.Bytes > 1<<19 && max(eth.Sent.Bytes, ib.Received.Bytes) < 1<<17
	}) {
		c.t.Errorf("want the bytes of both rails, got:\n%s", status.Stdout)
	}
}

// instructions returns how many the guest has executed, or 0 if they are not counted.
func (g guest) instructions() float64 {
	if !*countsInstructions {
		return 0
	}
	counts, err := g.Instructions()
	must(g.t, err)
	return float64(counts.User + counts.Kernel)
}

// copyRate returns the MiB/s at which dd copies sampleMiB.
func (g guest) copyRate(files string) float64 {
	g.t.Helper()
	var seconds float64
	_, err := fmt.Sscan(g.sh(fmt.Sprintf(`set -e; LC_ALL=C dd bs=%dM %s 2>/run/dd; sed -n 's/.*copied, //p' /run/dd`, sampleMiB, files)), &seconds)
	must(g.t, err)
	return sampleMiB / seconds
}
