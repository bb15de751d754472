package planted

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

var graySites = flag.Int("gray", 8, "how many sites to build whose fault comes under load")

// busySite has a client under load, and one server. They have two rails between them, or two routers.
type busySite struct {
	*site
	logs map[*host]func() string
	// culprit is a port on one of the rails, or a router's far side.
	culprit *port
}

// grayFault is one kind of path that half works.
type grayFault struct {
	name     string
	isRouted bool
	plant    func(*port)
	// longest is how long an RPC may take, and named matches a warning that one of the ends must log.
	longest time.Duration
	named   string
}

const tooLarge = "meta length gt 1600 drop"

var grayFaults = []grayFault{
	{name: "two sound rails", plant: func(*port) {}},
	{name: "two sound routers", isRouted: true, plant: func(*port) {}},
	{name: "a switch port has a small MTU", plant: onSwitch("mtu 1500"), longest: 3 * time.Second, named: "loses large packets.*MTU"},
	{name: "large packets are lost one way", plant: firewall("input", "iifname PORT "+tooLarge), longest: 3 * time.Second},
	{name: "a rail loses 3% of its packets", plant: firewall("input", "iifname PORT numgen random mod 100 lt 3 drop"), named: "a path is slow"},
	{name: "a router is cut off", isRouted: true, plant: onSwitch("nomaster"), longest: 5 * time.Second, named: "route down"},
	{name: "a router's far side loses large packets", isRouted: true, plant: onSwitch("mtu 1500"), longest: 5 * time.Second, named: "route down|loses large packets"},
	{name: "a router loses its far net", isRouted: true, longest: 5 * time.Second, named: "route down", plant: func(p *port) {
		p.host.sh("%s net del --net tcp1", program)
	}},
}

func buildBusySite(t *testing.T, r *rand.Rand, isRouted bool) *busySite {
	s := &busySite{site: &site{t: t, hasRouters: isRouted}, logs: map[*host]func() string{}}
	s.hub = &host{site: s.site}
	if isRouted {
		s.client, s.servers = s.add(client, 1, frontBridge), []*host{s.add(oss, 21, backBridge)}
		s.routers = []*host{s.add(router, 11, frontBridge, backBridge), s.add(router, 12, frontBridge, backBridge)}
		s.culprit = s.routers[r.IntN(2)].ports[1]
	} else {
		s.client, s.servers = s.add(client, 1, frontBridge, backBridge), []*host{s.add(oss, 21, frontBridge, backBridge)}
		s.culprit = s.hosts[r.IntN(2)].ports[r.IntN(2)]
	}
	s.wire(shape{})
	conns := 1 + r.IntN(2)
	for _, h := range slices.Backward(s.hosts) {
		options := `routes="tcp1 192.0.2.[11,12]@tcp; tcp 198.51.100.[11,12]@tcp1"`
		if h.role == router || !isRouted {
			options = "forwarding=" + map[bool]string{true: "enabled", false: "disabled"}[isRouted]
		}
		h.sh("echo 'options lnet %s' >/etc/modprobe.d/lustre.conf", options)
		line := fmt.Sprintf("exec %s serve --selftest --config /etc/modprobe.d/lustre.conf --conns-per-peer %d", program, conns)
		for _, p := range h.ports {
			line += " --nid " + p.nid.String()
			h.sh("tc qdisc add dev %s root tbf rate 100mbit burst 32k latency 100ms", p.name) // so that the CPU is not the limit
		}
		s.logs[h] = s.run(h.command(line))
	}
	return s
}

// load runs a checked bench, into which the fault comes.
func (s *busySite) load(work string, plant func(*port)) (result bench.Result, err error) {
	var out bytes.Buffer
	running := s.client.command(fmt.Sprintf("%s bench --json --check full --warmup 0 --duration 12 %s %s", program, work, s.servers[0].name()))
	running.Stdout = &out
	testnet.Must(s.t, running.Start())
	time.Sleep(2 * time.Second)
	plant(s.culprit)
	err = running.Wait()
	testnet.Must(s.t, json.NewDecoder(&out).Decode(&result))
	return result, err
}

// warnings returns those of the two ends, and whether one of them names a sound rail or router as its subject.
func (s *busySite) warnings() (text string, blamesSound bool) {
	subject := regexp.MustCompile(`"(?:peer|gateway)": "([^"]+)"`)
	for line := range strings.Lines(s.logs[s.client]() + s.logs[s.servers[0]]()) {
		named := subject.FindStringSubmatch(line)
		if !strings.Contains(line, "\twarn\t") || named == nil {
			continue
		}
		text += line
		isCulprit := slices.ContainsFunc(s.culprit.host.ports, func(p *port) bool { return p.nid.String() == named[1] })
		if !s.hasRouters {
			isCulprit = strings.HasSuffix(named[1], "@"+s.culprit.nid.Net().String())
		}
		blamesSound = blamesSound || !isCulprit
	}
	return text, blamesSound
}

func tryGray(t *testing.T, seed int) grade {
	r, f := rand.New(rand.NewPCG(uint64(seed), 2)), grayFaults[seed%len(grayFaults)]
	s := buildBusySite(t, r, f.isRouted)
	work := fmt.Sprintf("--op %s --size %s --concurrency %d", []string{"write", "read"}[r.IntN(2)], []string{"4k", "64k"}[r.IntN(2)], 2+6*r.IntN(2))
	result, err := s.load(work, f.plant)
	warnings, blamesSound := s.warnings()
	longest := time.Duration(result.Latency.Max) * time.Microsecond
	for _, h := range s.routers {
		if lines, status := h.ask("doctor"); status == 1 && (h != s.culprit.host || f.named == "") {
			warnings, blamesSound = warnings+strings.Join(lines, ""), true
		}
	}
	got := right
	switch isSound := f.longest == 0 && f.named == ""; {
	case blamesSound, isSound && warnings != "":
		got = wrong
	case err != nil, f.longest > 0 && longest > f.longest:
		got = missed
	case !regexp.MustCompile(f.named).MatchString(warnings):
		got = vague
	}
	story := fmt.Sprintf("%s at %v, under %s", f.name, s.culprit.nid, work)
	t.Logf("%s: the longest RPC took %v", story, longest)
	tell(t, got, story, fmt.Sprintf("bench: %v, %s\n%s", err, result.FirstError, warnings))
	return got
}

func TestPlantedGrayFaults(t *testing.T) { score(t, *graySites, len(grayFaults), tryGray) }
