package config

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestKernelNeeds(t *testing.T) {
	const options = "etc/modprobe.d/lustre.conf"
	for name, c := range map[string]struct {
		path, content        string
		fromRoot, fromOthers bool
	}{
		"no Lustre":          {"etc/fstab", "/dev/vda / ext4 defaults 0 1\n# mgs@tcp:/fs /fs lustre defaults 0 0", false, false},
		"a mount":            {"etc/fstab", "mgs@tcp:/fs /fs lustre defaults 0 0", true, true},
		"the mount helper":   {"usr/sbin/mount.lustre", "", true, true},
		"the same address":   {options, "options lnet networks=tcp1(eth0)", true, true},
		"in lnet.conf":       {"etc/lnet.conf", "net: [{net type: tcp, local NI(s): [{interfaces: {0: eth0}}]}]", true, true},
		"another address":    {options, "options lnet networks=tcp(eth1)", false, true},
		"a device to come":   {options, "options lnet networks=tcp(bond9)", true, true},
		"only o2ib":          {options, "options lnet networks=o2ib(ib0)", false, false},
		"other ports":        {options, "options lnet networks=tcp(eth0) accept_port=7988 accept_port_bulk=7988", false, false},
		"the bulk port left": {options, "options lnet networks=tcp(eth0) accept_port=7988", true, true},
	} {
		var daemon State
		daemon.use(siteHost(t), Add, "options lnet networks=tcp(eth0) accept_port=988")
		for isRoot, isNeeded := range map[bool]bool{true: c.fromRoot, false: c.fromOthers} {
			got := strings.Join(KernelNeeds(fstest.MapFS{c.path: {Data: []byte(c.content)}}, siteHost(t), &daemon.Node, isRoot), " ")
			if want := map[bool]string{true: "/" + c.path}[isNeeded]; got != want {
				t.Errorf("%s, root %v: the evidence is %q, want %q", name, isRoot, got, want)
			}
		}
	}
}
