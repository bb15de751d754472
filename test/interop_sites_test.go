package test

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// testSharedAddress has each side dial the other on both of two nets that have one address.
func (s stock) testSharedAddress(t *testing.T, a, b guest) {
	s.load(a, nil)
	a.sh(fmt.Sprintf("lnetctl net add --net %s1 --if %s", s.net, devices[s.net]))
	theirs := func() {
		for _, number := range []string{"", "1"} {
			began := time.Now()
			a.sh(firstPing + "--source " + a.NID(s.net) + number + " " + b.NID(s.net) + number)
			t.Logf("the kernel's first ping on %s%s took %v", s.net, number, time.Since(began).Round(time.Millisecond))
		}
	}
	ours := func() { b.prints(fmt.Sprintf("lnetd ping %s %[1]s1", a.NID(s.net)), "nid: "+a.NID(s.net)+"1") }
	for _, first := range []func(){theirs, ours} {
		daemon := s.serve(b, "--nid "+b.NID(s.net)+"1")
		first()
		b.bench(a.NID(s.net) + "1 --op write,read --size 68k --duration 1")
		b.sh("lnetd net del --net " + s.net)
		b.sh("lnetd ping " + a.NID(s.net) + "1")
		b.stop(daemon)
		s.load(a, nil)
		a.sh(fmt.Sprintf("lnetctl net add --net %s1 --if %s", s.net, devices[s.net]))
	}
}

// testLabelAndPorts names an address by its label, and looks at the ports of the connections.
func (s stock) testLabelAndPorts(t *testing.T, a, b guest) {
	s.load(a, map[string]string{"lnet": "accept_port_bulk=7989"})
	labelled := strings.Replace(b.alias(s.net), ".1"+fmt.Sprint(b.Number)+"@", ".77@", 1)
	address, _, _ := strings.Cut(labelled, "@")
	b.sh(fmt.Sprintf("ip address add %s/24 dev %s label %[2]s:7", address, devices[s.net]))
	defer b.sh(fmt.Sprintf("ip address del %s/24 dev %s", address, devices[s.net]))
	options, hasBulkPort := fmt.Sprintf("networks=%s(%s:7)", s.net, devices[s.net]), !a.runs215()
	if hasBulkPort {
		options += " accept_port_bulk=7989"
	}
	b.sh(fmt.Sprintf("echo 'options lnet %s' >/tmp/labelled.conf", options))
	daemon := b.serve("--selftest --config /tmp/labelled.conf")
	defer b.stop(daemon)
	b.bench(a.NID(s.net) + " --op write,read --size 68k --duration 1")
	a.prints(firstPing+labelled, "nid: "+labelled)
	if s.net != "tcp" {
		return
	}
	sockets := b.sh("ss -Htn state established src " + address)
	if !strings.Contains(sockets, address+":1023 ") || strings.Contains(sockets, ":7989") != hasBulkPort {
		t.Errorf("want a connection from port 1023, and bulk ones at 7989 to be %v:\n%s", hasBulkPort, sockets)
	}
}

// testSpentHealth has the kernel learn that an interface's health has run out, and that it is back.
func (s stock) testSpentHealth(_ *testing.T, a, b guest) {
	s.load(a, nil)
	daemon := s.serve(b, "--nid "+b.alias(s.net))
	defer b.stop(daemon)
	a.sh("lnetctl set routing 1; lnetctl discover " + b.NID(s.net)) // only a router shows its peers' states
	state := fmt.Sprintf("lnetctl peer show --nid %s | grep -A1 -- '- *nid: %s' | grep -q 'state: ", b.NID(s.net), b.alias(s.net))
	b.sh("lnetd set health_sensitivity 0 && lnetd net set --health 0 --nid " + b.alias(s.net))
	a.await(state + "down'")
	b.sh("lnetd set health_sensitivity 100 && lnetd net set --health 100 --nid " + b.alias(s.net))
	a.await(state + "up'")
}
