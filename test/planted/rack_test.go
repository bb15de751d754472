package planted

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

var (
	racks      = flag.Int("racks", 4, "how many racks to build")
	soundRacks = flag.Bool("sound", false, "plant nothing in the racks")
)

// rack has its nodes on two switches, near and far, with an uplink between them. The console is on the near one.
// Its links are slow, so that they are the limit and not this machine's CPU. The nodes may have a second rail, which stays sound.
type rack struct {
	*site
	near, far     []*host
	hasSecondRail bool
	// culprit is where a fault of one node is planted, and partner the other end of a faulty link.
	culprit, partner *host
}

const linkMbit = 16

func (h *host) name() string { return h.ports[0].nid.String() }

func names(hosts []*host) string {
	var list []string
	for _, h := range hosts {
		list = append(list, h.name())
	}
	return strings.Join(list, ", ")
}

// shapeLink sets the rate at which a device sends.
func (h *host) shapeLink(device string, mbit float64) {
	h.sh("tc qdisc replace dev %s root tbf rate %vmbit burst 8k latency 100ms", device, mbit)
}

// buildRack may put the nodes on the switches in another order than that of their NIDs.
func buildRack(t *testing.T, r *rand.Rand, mayMix bool) *rack {
	k := &rack{site: &site{t: t}, hasSecondRail: r.IntN(2) == 0}
	k.hub = &host{site: k.site}
	k.client = k.add(client, 1, frontBridge)
	count := 4 + r.IntN(3)
	nearCount, isMixed := 2+r.IntN(count-3), r.IntN(3) == 0 && mayMix
	for i := range count {
		k.servers = append(k.servers, k.add(oss, 21+i, frontBridge))
	}
	order := slices.Clone(k.servers)
	r.Shuffle(count, func(i, j int) { order[i], order[j] = order[j], order[i] })
	k.culprit, k.partner = order[r.IntN(2)], order[2+r.IntN(count-2)]
	for i, h := range k.servers {
		if isMixed {
			i = slices.Index(order, h)
		}
		if i < nearCount {
			k.near = append(k.near, h)
		} else {
			k.far, h.ports[0].bridge = append(k.far, h), "far"
		}
		if k.hasSecondRail {
			h.plug(h.number, backBridge)
		}
	}
	k.wire()
	return k
}

func (k *rack) wire() {
	k.hub.create()
	k.hub.sh(`for bridge in front far back; do ip link add $bridge up type bridge; done
		ip link add outward mtu %[1]d up master front type veth peer name inward mtu %[1]d; ip link set inward up master far`, jumbo)
	for _, h := range k.hosts {
		h.create()
		for _, p := range h.ports {
			p.connect()
			h.sh("ip link set %s mtu 1500", p.name)
			h.shapeLink(p.name, linkMbit)
			k.hub.shapeLink(p.name, linkMbit)
		}
	}
	k.settle()
}

func (k *rack) start() {
	for _, h := range k.servers {
		line := "exec " + program + " serve --selftest"
		for _, p := range h.ports {
			line += " --nid " + p.nid.String()
		}
		if !h.isOff {
			k.run(h.command(line))
		}
	}
}

// rackFault is one kind. right matches the one finding that it should get.
type rackFault struct {
	name  string
	plant func(*rack)
	right string // with NODE, PARTNER, NEAR and FAR
}

func sendsSlowly(k *rack)    { k.culprit.shapeLink(k.culprit.ports[0].name, slow) }
func receivesSlowly(k *rack) { k.hub.shapeLink(k.culprit.ports[0].name, slow) }
func losesSent(k *rack)      { drop(twoPercent, []*host{k.culprit}, k.hosts) }
func losesReceived(k *rack)  { drop(twoPercent, k.hosts, []*host{k.culprit}) }

func uplink(mbit float64, devices ...string) func(*rack) {
	return func(k *rack) {
		for _, device := range devices {
			k.hub.shapeLink(device, mbit)
		}
	}
}

func both(first, second func(*rack)) func(*rack) {
	return func(k *rack) {
		first(k)
		second(k)
	}
}

// drop discards what a rule matches of the packets from some hosts to others, on their first rail.
func drop(rule string, from, to []*host) {
	sources := strings.ReplaceAll(names(from), "@tcp", "")
	for _, h := range to {
		h.sh("nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c ip saddr { %s } %s drop'", sources, rule)
	}
}

func toPartner(rule string) func(*rack) {
	return func(k *rack) { drop(rule, []*host{k.culprit}, []*host{k.partner}) }
}

const (
	slow       = 0.6 * linkMbit
	twoPercent = "numgen random mod 100 lt 2"
	// sharedUplink slows only pairs that cross it at once and the same way. A matrix has them do so if each switch has a range of the NIDs.
	sharedUplink = "an uplink no faster than a node"
	eitherGroups = "between the group (NEAR and the group FAR|FAR and the group NEAR) "
	oneLink      = "the link from client NODE to server PARTNER "
)

var rackFaults = []rackFault{
	{"a slow node", both(sendsSlowly, receivesSlowly), "NODE is slow (and loses packets )?with"},
	{"a slow uplink", uplink(slow, "outward", "inward"), eitherGroups + "is slow"},
	{"a lossy node", both(losesSent, losesReceived), "NODE (is slow and )?loses packets with"},
	{"a node that sends slowly", sendsSlowly, "NODE is slow as a client"},
	{"a node that is off", func(k *rack) { k.culprit.isOff = true }, "the node NODE was lost"},
	{"a node that receives slowly", receivesSlowly, "NODE is slow (and loses packets )?as a server"},
	{"an uplink that is slow one way", uplink(slow, "outward"), "from the clients NEAR to the servers FAR is slow"},
	{"a node that loses what it sends", losesSent, "NODE (is slow and )?loses packets (as a client|with)"},
	{"a port that drops large packets", func(k *rack) { k.hub.sh("ip link set %s mtu 1300", k.culprit.ports[0].name) }, "NODE fails with"},
	{sharedUplink, uplink(linkMbit, "outward", "inward"), eitherGroups + "is slow"},
	{"a node that loses what it receives", losesReceived, "NODE (is slow and )?loses packets (as a server|with)"},
	{"a lossy uplink", func(k *rack) {
		drop(twoPercent, k.near, k.far)
		drop(twoPercent, k.far, k.near)
	}, eitherGroups + "(is slow and )?loses packets"},
	{"a direction that drops large packets", toPartner("meta length gt 1300"), oneLink + "fails"},
	{"a cut uplink", func(k *rack) { k.hub.sh("ip link set inward down") }, "the nodes FAR were lost"},
	{"a slow direction", func(k *rack) {
		k.culprit.sh(`tc qdisc replace dev %[1]s root handle 2: htb default 1; tc class add dev %[1]s parent 2: classid 2:1 htb rate %[2]vmbit
			tc class add dev %[1]s parent 2: classid 2:2 htb rate %[3]vmbit; tc filter add dev %[1]s parent 2: protocol ip u32 match ip dst %[4]v flowid 2:2`,
			k.culprit.ports[0].name, linkMbit, slow, k.partner.ports[0].nid.Addr())
	}, oneLink + "is slow"},
	{"an uplink that drops large packets", func(k *rack) { k.hub.sh("ip link set inward mtu 1300; ip link set outward mtu 1300") }, eitherGroups + "fails"},
	{"a lossy direction", toPartner(twoPercent), oneLink + "(is slow and )?loses packets"},
	{"a cut cable", func(k *rack) { k.hub.sh("ip link set %s down", k.culprit.ports[0].name) }, "the node NODE was lost"},
}

// grade takes a finding as wrong if it is not about the faulty part: for an uplink, if it names the nodes of only one side.
func (k *rack) grade(f *rackFault, suspects []string, passes bool) grade {
	switch {
	case f == nil && passes:
		return right
	case f == nil:
		return wrong
	case passes:
		return missed
	}
	fill := strings.NewReplacer("NODE", k.culprit.name(), "PARTNER", k.partner.name(), "NEAR", names(k.near), "FAR", names(k.far))
	isRight, got := regexp.MustCompile(fill.Replace(f.right)).MatchString, vague
	for _, text := range suspects {
		has := func(h *host) bool { return strings.Contains(text, h.name()) }
		isAboutIt := has(k.culprit) && (!strings.Contains(f.right, "PARTNER") || has(k.partner))
		if strings.Contains(f.right, "FAR") {
			isAboutIt = slices.ContainsFunc(k.near, has) && slices.ContainsFunc(k.far, has)
		}
		blamesAPort := strings.Contains(text, "the port ")
		switch {
		case blamesAPort && !k.hasSecondRail, !isAboutIt && !isRight(text):
			return wrong
		case len(suspects) == 1 && isRight(text):
			got = right
		}
	}
	return got
}

func tryRack(t *testing.T, seed int) grade {
	var f *rackFault
	if seed%soundEvery != 0 && !*soundRacks {
		f = &rackFaults[(seed-seed/soundEvery-1)%len(rackFaults)]
	}
	k, story := buildRack(t, rand.New(rand.NewPCG(uint64(seed), 1)), f == nil || f.name != sharedUplink), "sound"
	if f != nil {
		f.plant(k)
		story = fmt.Sprintf("%s at %s and %s", f.name, k.culprit.name(), k.partner.name())
	}
	k.start()
	lines, status := k.client.ask("bench --json --matrix --size 16k --concurrency 4 --duration 600ms --warmup 200ms --timeout 3 '" + names(k.servers) + "'")
	var last report.Record
	testnet.Must(t, json.Unmarshal([]byte(lines[len(lines)-1]), &last))
	if want := map[string]int{"FAIL": 1, "UNKNOWN": 3}[last.Summary.Verdict]; status != want {
		t.Errorf("the exit status is %d, and the summary says %s", status, last.Summary.Verdict)
	}
	got := k.grade(f, last.Summary.Suspects, status == 0)
	tell(t, got, fmt.Sprintf("%s | %s, second rail %v, %s", names(k.near), names(k.far), k.hasSecondRail, story), strings.Join(slices.Concat(last.Summary.Suspects, last.Summary.Untested), "\n"))
	return got
}

func TestPlantedRacks(t *testing.T) { score(t, *racks, len(rackFaults), tryRack) }
