package test

import (
	"strings"
	"testing"
)

// underSystemd runs the rest of a line beside the guest's systemd.
const underSystemd = "nsenter --mount --cgroup --pid=/proc/$(cat /run/systemd.pid)/ns/pid_for_children --target $(cat /run/systemd.pid) "

// startSystemd makes Debian's systemd process 1 of a new PID namespace, since the guest's own is the lab's.
// It starts the system's early units, and none of the services that the host has enabled.
func (g guest) startSystemd() {
	g.t.Helper()
	_, err := g.Start(g.ctx(), `rm -rf /etc/systemd/system/* /etc/fstab; echo $$ >/run/systemd.pid
		mkdir -p /etc/tmpfiles.d; : >/etc/tmpfiles.d/tmp.conf # or it would empty /tmp, where the lab's programs are
		exec unshare --mount --cgroup --pid --fork --mount-proc sh -ec 'mount -t cgroup2 cgroup2 /sys/fs/cgroup
			exec env -i container=lab /lib/systemd/systemd --unit=sysinit.target' >/dev/console 2>&1`)
	must(g.t, err)
	g.await("test -S /run/systemd/private && " + underSystemd + "systemctl is-active sysinit.target")
}

func testSystemd(t *testing.T, dist string) {
	pair := ownPair(t, theLab(t), 1024)
	a, b := guest{pair.A, t}, guest{pair.B, t}
	b.sh("chmod 666 /dev/infiniband/*") // as udev's rules would
	b.startSystemd()
	const (
		systemctl = underSystemd + "systemctl "
		journal   = underSystemd + "journalctl --no-pager --output cat --unit lnetd "
		ofDaemon  = underSystemd + `sh -c 'cd /proc/$(systemctl show --value -p MainPID lnetd) && cat status limits'`
	)
	defer func() {
		if t.Failed() {
			t.Log(b.sh(journal))
		}
	}()
	configure := func(networks string) {
		b.sh("echo 'net: [" + networks + "]' >/etc/lnetd/lnetd.conf")
	}
	const (
		o2ib = "{net type: o2ib, local NI(s): [{interfaces: {0: eth0}}]}"
		tcp  = "{net type: tcp, local NI(s): [{interfaces: {0: eth1}}]}"
	)

	b.sh(underSystemd + "dpkg --install " + dist + "/*.deb")
	b.prints(systemctl+"show -p ActiveState -p UnitFileState lnetd", "ActiveState=inactive", "UnitFileState=disabled")
	b.prints("/usr/bin/lnetd version", "rdma:    built in and loadable\n")

	t.Log("it is ready when the start returns, with the files as they are shipped")
	b.prints(systemctl+"enable --now lnetd && /usr/bin/lnetd net show", "nid: 192.0.2.2@tcp")
	b.prints(underSystemd+"ps -o user= -C lnetd", "lnetd\n")
	b.prints(ofDaemon+" | tr -s ' \t' ' '", "CapEff: 0000000000000400\n", "CapBnd: 0000000000000400\n", "NoNewPrivs: 1\n", "Max locked memory 10737418240 10737418240")

	t.Log("RDMA works within those bounds")
	configure(o2ib)
	b.sh("echo LNETD_OPTIONS=--selftest >/etc/lnetd/lnetd.env && " + systemctl + "restart lnetd")
	a.bench(b.NID("o2ib") + " --size 1M")
	pid := b.sh(systemctl + "show -p MainPID lnetd")

	t.Log("a reload adds a network")
	configure(o2ib + ", " + tcp)
	b.sh(systemctl + "reload lnetd")
	b.await(systemctl + "show -p StatusText lnetd | grep " + b.NID("tcp"))
	a.serve("--selftest --networks 'tcp(eth1)'")
	b.bench(a.NID("tcp") + " --op ping") // from a privileged port

	t.Log("a bad file fails the reload, and changes nothing")
	configure("{net type: nonsense}")
	b.prints("! "+systemctl+"reload lnetd && "+systemctl+"show -p MainPID -p ActiveState lnetd && lnetd net show", pid, "ActiveState=active", b.NID("tcp"))

	t.Log("systemd hears of a reload that it did not ask for")
	configure(o2ib)
	b.sh(systemctl + "log-level debug && " + systemctl + "kill --signal HUP lnetd")
	b.await(journal + "| grep 'Changed running -> reload' && " + journal + "| grep 'Changed reload -> running'")
	b.sh(systemctl + "log-level info")

	t.Log("an upgrade restarts it, unless it is a router")
	upgrade := underSystemd + "dpkg --install " + dist + "/*.deb && " + systemctl + "show -p MainPID lnetd"
	b.prints("lnetd set routing 1 && "+upgrade, pid, "it may be a router")
	pid = b.sh("lnetd routing drain >/dev/null && " + systemctl + "restart lnetd && " + systemctl + "show -p MainPID lnetd")
	if after := b.sh(upgrade); strings.Contains(after, pid) {
		t.Errorf("want a new process after the upgrade, got %s", after)
	}

	t.Log("with no net named, it leaves the kernel its own")
	b.sh("echo 'options lnet networks=tcp(eth0)' >/etc/modprobe.d/lustre.conf && : >/etc/lnetd/lnetd.conf")
	b.prints("! "+systemctl+"restart lnetd && "+systemctl+"show -p ActiveState -p ExecMainStatus lnetd", "ActiveState=failed", "ExecMainStatus=2")
	b.sh("rm /etc/modprobe.d/lustre.conf && " + systemctl + "restart lnetd")

	t.Log("the kernel's exporter runs beside it, and records the kernel's log")
	b.sh(systemctl + "enable --now lnetd-kernel")
	b.await(underSystemd + "sh -c 'ls -l /proc/$(systemctl show --value -p MainPID lnetd-kernel)/fd' | grep /dev/kmsg && test -e /var/lib/lnetd-kernel/events.jsonl")
	b.prints(`bash -c 'exec 3<>/dev/tcp/127.0.0.1/9989; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'`, "lnetd_kernel_up")

	t.Log("removing the package stops it")
	b.prints(underSystemd+"dpkg --purge lnetd && ! pidof lnetd && ! ls /run/lnetd /etc/systemd/system/*/lnetd.service && "+journal, "\tstopping", "Deactivated successfully")
}
