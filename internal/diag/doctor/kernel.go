package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

const shareRemedy = "'check', 'ping' and 'trace' work beside it; give a second node its own address ('ip address add')"

// maxListed is how many peers or targets a finding names.
const maxListed = 8

// kernelLNet reports whether the module is loaded.
func (e *exam) kernelLNet() bool {
	e.topic = "kernel LNet"
	if len(e.list("sys/module/lnet")) == 0 {
		e.ok("not loaded")
		return false
	}
	modules := slices.DeleteFunc([]string{"lnet", "ko2iblnd", "ksocklnd", "lnet_selftest"}, func(name string) bool { return len(e.list("sys/module", name)) == 0 })
	text := "loaded (" + strings.Join(modules, ", ") + ")"
	running, unseen := e.kernel.Read()
	switch {
	case errors.Is(unseen, kernel.ErrElsewhere):
		e.report(Warning, "to see it, run this in that namespace", "%s; %v", text, unseen)
	case unseen != nil:
		e.report(Unknown, "see 'lnetctl net show'; "+shareRemedy, "%s; %v", text, unseen)
	case running == nil:
		e.ok("%s; it has no network", text)
	default:
		var nids []string
		for _, ni := range running.NIs {
			nids = append(nids, ni.NID.String())
		}
		e.report(Warning, shareRemedy, "%s; it has %s, which 'serve' and 'bench' cannot share", text, strings.Join(nids, ", "))
		e.kernelInterfaces(running.NIs)
		e.kernelRoutes(running.Routes)
		e.kernelPeers()
	}
	return true
}

func (e *exam) kernelInterfaces(nis []localnode.NI) {
	for _, ni := range nis {
		health, err := e.kernel.LocalHealth(ni.NID)
		switch {
		case ni.Down != "": // the first findings have said so
		case errors.Is(err, kernel.ErrWedged):
			e.report(Problem, "see 'dmesg' for a hung task or an LBUG", "%v", err)
			return
		case err != nil:
			e.report(Warning, "see 'lnetctl net show -v 3'", "the health of %v was not seen: %v", ni.NID, err)
		case health < lnet.MaxHealth:
			e.report(Warning, "see 'dmesg' for the failures", "its interface %v has a health of %d of %d", ni.NID, health, lnet.MaxHealth)
		}
	}
}

func (e *exam) kernelRoutes(routes []localnode.GatewayRoute) {
	var nets []nid.Net
	all, down := map[nid.Net]int{}, map[nid.Net][]string{}
	for _, route := range routes {
		if all[route.Net] == 0 {
			nets = append(nets, route.Net)
		}
		all[route.Net]++
		if route.Down != "" {
			down[route.Net] = append(down[route.Net], route.Gateway.String())
		}
	}
	for _, net := range nets {
		slices.Sort(down[net])
		gateways := strings.Join(down[net], ", ")
		remedy := fmt.Sprintf("'lnetd check', with a NID on %v, tests each gateway", net)
		switch len(down[net]) {
		case 0:
			e.ok("its routes to %v are up (%d)", net, all[net])
		case all[net]:
			e.report(Problem, remedy, "it cannot reach %v: the routes through %s are down", net, gateways)
		default:
			e.report(Warning, remedy, "%d of its %d routes to %v are down: through %s", len(down[net]), all[net], net, gateways)
		}
	}
}

func (e *exam) kernelPeers() {
	peers, err := e.kernel.Peers()
	if err != nil {
		e.report(Warning, "see 'lnetctl peer show -v 3'", "its peers were not seen: %v", err)
		return
	}
	var sick []string
	rated := 0
	for _, p := range peers {
		health, err := e.kernel.PeerHealth(p.NID)
		if err != nil { // it may have gone meanwhile
			continue
		}
		rated++
		if health < lnet.MaxHealth {
			sick = append(sick, fmt.Sprintf("%v (health %d, %d messages waiting)", p.NID, health, p.Credits.Waiting()))
		}
	}
	switch {
	case len(sick) > 0:
		e.report(Warning, "'lnetd check' finds the cause", "messages to %d of its peers' %d NIDs have failed lately, such as %s",
			len(sick), len(peers), strings.Join(sick[:min(len(sick), maxListed)], ", "))
	case rated == 0 && len(peers) > 0:
		e.report(Warning, "see 'lnetctl peer show -v 3'", "the health of its peers' %d NIDs was not seen: that needs CAP_SYS_ADMIN", len(peers))
	default:
		e.ok("its peers' NIDs are healthy (%d)", rated)
	}
}
