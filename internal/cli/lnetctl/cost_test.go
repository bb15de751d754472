package lnetctl_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// countingNode counts the calls that read peers.
type countingNode struct {
	*lnet.Node
	walks, lookups atomic.Int64
}

func (n *countingNode) AllPeers() iter.Seq[lnet.PeerInfo] {
	n.walks.Add(1)
	return n.Node.AllPeers()
}

func (n *countingNode) Reconfigure(edit func(*lnet.Config) error) error {
	n.walks.Add(1)
	return n.Node.Reconfigure(edit)
}

func (n *countingNode) Peer(id nid.NID) (lnet.PeerInfo, bool) {
	n.lookups.Add(1)
	return n.Node.Peer(id)
}

func TestCommandsDoNotWalkThePeerTable(t *testing.T) {
	node, _ := newNodes(t)
	counted := &countingNode{Node: node}
	s := shellFor(t, routesFor(node, counted))
	s.OK("peer add --prim_nid 192.0.2.40@o2ib")
	for _, line := range []string{
		"net add --net o2ib --if eth0", "net show -v 4", "net set --all --conns-per-peer 2", "lnet configure", "lnet configure --all",
		"route add --net tcp9 --gateway 192.0.2.2@o2ib", "route show -v", "route del --net tcp9 --gateway 192.0.2.2@o2ib",
		"set retry_count 1", "global show", "routing show", "udsp add --src o2ib --priority 1", "udsp show", "udsp del --all",
		"import " + s.File("route: [{net: tcp8, gateway: 192.0.2.2@o2ib}]\n"),
		"peer add --prim_nid 192.0.2.50@o2ib --nid 192.0.2.[51-52]@o2ib", "peer show -v 4 --nid 192.0.2.51@o2ib", "peer set --nid 192.0.2.51@o2ib --health 9",
		"peer del --prim_nid 192.0.2.50@o2ib --nid 192.0.2.52@o2ib", "peer del --prim_nid 192.0.2.50@o2ib", "net del --net o2ib",
	} {
		s.OK(line)
		if walks, lookups := counted.walks.Swap(0), counted.lookups.Swap(0); walks > 0 || lookups > 5 {
			t.Errorf("%s: %d walks of the peer table and %d lookups, want none and at most 5", line, walks, lookups)
		}
	}
	s.Shows("peer list", "192.0.2.40@o2ib")
}

func TestANetCannotTakeAConfiguredPeersNID(t *testing.T) {
	s, _ := newSite(t)
	s.OK("peer add --prim_nid 192.0.2.1@o2ib")
	s.Fails("net add --net o2ib --if eth0", cmdline.ExitFailure, "own NID")
}

// TestPeerCommandsAgreeWithTheWholeTable runs each command on two nodes. For the second, a setting
// is added to the change, which makes the daemon apply it to the whole configuration.
func TestPeerCommandsAgreeWithTheWholeTable(t *testing.T) {
	var shells [2]*clitest.Shell
	var clients [2]*control.Client
	for i := range shells {
		shells[i], _ = newSite(t)
		shells[i].OK("net add --net o2ib --if eth0")
		var err error
		clients[i], err = control.Dial(t.Context(), shells[i].Socket)
		must(t, err)
	}
	// The first NID is the node's own. The next two are those of a peer that discovery can learn.
	pool := testnet.NIDs("192.0.2.1@o2ib", "192.0.2.2@o2ib", "127.0.9.2@tcp", "192.0.2.5@o2ib", "192.0.2.6@o2ib", "192.0.2.7@o2ib")
	random := rand.New(rand.NewPCG(1, 1))
	for step := range 400 {
		peer := config.Peer{Primary: pool[random.IntN(len(pool))]}
		for range random.IntN(3) {
			peer.NIDs = append(peer.NIDs, pool[random.IntN(len(pool))])
		}
		if random.IntN(5) == 0 {
			peer.MultiRail = new(false)
		}
		verb := []config.Verb{config.Add, config.Delete}[random.IntN(2)]
		var outcomes [2]string
		for i, s := range shells {
			if step%10 == 0 {
				s.All("lnet unconfigure", "net add --net o2ib --if eth0", "discover 192.0.2.2@o2ib")
			}
			document := config.Document{Peers: []config.Peer{peer}}
			if i == 1 {
				document.Settings = []config.Setting{{Name: "retry_count", Value: 2}}
			}
			report, err := control.Change.Call(t.Context(), clients[i], config.Change{Verb: verb, Document: &document, Strict: true})
			outcomes[i] = fmt.Sprintln(report.Err(), err, s.OK("peer show"))
		}
		if outcomes[0] != outcomes[1] {
			t.Fatalf("step %d, %s %+v gave:\n%s\nwant:\n%s", step, verb, peer, outcomes[0], outcomes[1])
		}
	}
}

// crowdedNode makes up a table of peers, each with one NID.
type crowdedNode struct {
	*lnet.Node
	size    int
	lookups atomic.Int64
}

func crowdMember(i int) nid.NID {
	return nid.FromAddr(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), nid.Net{Type: nid.TCP})
}

func describeMember(id nid.NID) lnet.PeerInfo {
	isGateway := id == crowdMember(0)
	return lnet.PeerInfo{Primary: id, MultiRail: true, NIs: []lnet.PeerNIInfo{{NID: id, Gateway: isGateway}}}
}

func (n *crowdedNode) AllPeers() iter.Seq[lnet.PeerInfo] {
	return func(yield func(lnet.PeerInfo) bool) {
		for i := range n.size {
			if !yield(describeMember(crowdMember(i))) {
				return
			}
		}
	}
}

func (n *crowdedNode) Peer(id nid.NID) (lnet.PeerInfo, bool) {
	n.lookups.Add(1)
	return describeMember(id), true
}

// lagMeter is output that records how far the reading of peers has run ahead of their printing.
type lagMeter struct {
	node                   *crowdedNode
	printed, worst, writes int
}

func (m *lagMeter) Write(text []byte) (int, error) {
	m.worst = max(m.worst, int(m.node.lookups.Load())-m.printed)
	m.writes++
	m.printed += bytes.Count(text, []byte("primary"))
	return len(text), nil
}

func TestPeersArePrintedAsTheyAreRead(t *testing.T) {
	node, _ := newNodes(t)
	crowd := &crowdedNode{Node: node, size: 4*control.PageSize + 7}
	s := shellFor(t, routesFor(node, crowd))
	for _, line := range []string{"peer show -v 4", "peer show --json", "export", "export --backup", "export --json"} {
		crowd.lookups.Store(0)
		meter := &lagMeter{node: crowd}
		if code := clitest.Run(t.Context(), strings.Fields(line+" --socket "+s.Socket), "", meter, t.Output()); code != 0 {
			t.Fatalf("%s: exit %d, want 0", line, code)
		}
		const mostHeld = control.PageSize + 1 // an export holds back the gateway
		if meter.printed != crowd.size || meter.worst > mostHeld {
			t.Errorf("%s printed %d peers and held %d at once, want %d and at most %d", line, meter.printed, meter.worst, crowd.size, mostHeld)
		}
		if line != "peer show --json" && meter.writes > 20 {
			t.Errorf("%s made %d writes, want about one for each page or section", line, meter.writes)
		}
	}
	backup := s.OK("export --backup")
	if strings.Count(backup, "peer:\n") != 1 || !strings.Contains(backup, "nid: 10.0.0.0@tcp\nglobal:") {
		t.Errorf("want one peer section, with the gateway last, in:\n%s", backup)
	}
	var exported struct{ Peers []lnet.PeerInfo }
	must(t, json.Unmarshal([]byte(s.OK("export --json")), &exported))
	if len(exported.Peers) != crowd.size {
		t.Errorf("the JSON has %d peers, want %d", len(exported.Peers), crowd.size)
	}
}

func TestAnExportThatIsCutShortLeavesTheFile(t *testing.T) {
	node, _ := newNodes(t)
	routes := http.NewServeMux()
	routes.Handle("/", routesFor(node, &crowdedNode{Node: node, size: 1}))
	routes.HandleFunc(string(control.FindPeers), func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	s := shellFor(t, routes)
	path := s.File("precious")
	s.Fails("export "+path, cmdline.ExitFailure, "lost the daemon")
	text, err := os.ReadFile(path)
	must(t, err)
	s.Same("the file", "precious", string(text))
}
