package config

import (
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

func (e *editor) addRoutes() {
	if len(e.Errors) > 0 { // a missing net would make errors of its routes too
		return
	}
	index, seen := map[routeKey]int{}, map[routeKey]map[string]Setting{}
	for i, r := range e.Node.Routes {
		index[keyOf(r)] = i
	}
	for _, r := range e.Document.Routes {
		if !e.isUsable(r) {
			continue
		}
		key := routeKey{r.Net, r.Gateway}
		i, exists := index[key]
		if !exists {
			i, index[key] = len(e.Node.Routes), len(e.Node.Routes)
			e.Node.Routes = append(e.Node.Routes, lnet.Route{Net: r.Net, Gateway: r.Gateway})
		}
		if len(r.Settings) == 0 {
			continue
		}
		if seen[key] == nil {
			seen[key] = map[string]Setting{}
		}
		before := e.Node.Routes[i]
		e.Kept.routes[key] = assign(e, routeKnobs, e.Kept.routes[key], seen[key], r.Settings...)
		routeKnobs.store(&e.Node.Routes[i], e.Kept.routes[key])
		if exists && e.Strict && before != e.Node.Routes[i] {
			e.errorf(r.At, "the route to %v via %v exists with another hop count or priority: delete it first", r.Net, r.Gateway)
		}
	}
}

func (e *editor) isUsable(r RouteEntry) bool {
	refuse := e.errorf
	if r.SiteWide {
		refuse = e.notef
	}
	switch {
	case r.Net == nid.Net{} || r.Net.Type == nid.Lo || !r.Gateway.IsValid():
		e.errorf(r.At, "a route needs a remote `net` and a `gateway`, in one entry")
	case e.foreign[r.Gateway.Net()]:
		e.warnf(r.At, "the route to %v is skipped with its gateway's net, %v", r.Net, r.Gateway.Net())
	case r.SiteWide && e.interfaceIndex(r.Gateway) >= 0:
		if !slices.ContainsFunc(e.Document.Settings, func(s Setting) bool { return s.Name == "routing" }) {
			e.Node.Routing = true
			e.notef(r.At, "this node is the gateway %v, so routing is on", r.Gateway)
		}
	case e.isFragment():
		if !e.isLocal(r.Gateway.Net()) {
			e.warnf(r.At, "no file here gives the node the net %v, which its gateways need", r.Gateway.Net())
		}
		return true
	case e.isLocal(r.Net):
		refuse(r.At, "no route to %v is needed, or taken: this node has an interface on it", r.Net)
	case !e.isLocal(r.Gateway.Net()):
		refuse(r.At, "no route goes through %v, since this node has no interface on it: add one, or name a gateway on a local net", r.Gateway.Net())
	case e.interfaceIndex(r.Gateway) >= 0:
		e.errorf(r.At, "the gateway %v is this node's own NID: name another node", r.Gateway)
	default:
		return true
	}
	return false
}

func (e *editor) deleteRoutes() {
	// The keys with one part unset stand for entries that name only the other.
	keysOf := func(r lnet.Route) []routeKey { return []routeKey{keyOf(r), {net: r.Net}, {gateway: r.Gateway}} }
	have, doomed := map[routeKey]bool{}, map[routeKey]bool{}
	for _, r := range e.Node.Routes {
		for _, key := range keysOf(r) {
			have[key] = true
		}
	}
	for _, r := range e.Document.Routes {
		key := routeKey{r.Net, r.Gateway}
		doomed[key] = true
		if have[key] {
			continue
		}
		if r.Gateway.IsValid() {
			e.objectf(r.At, "there is no route to %v via %v: see 'lnetd route show'", r.Net, r.Gateway)
		} else {
			e.objectf(r.At, "there is no route to %v: see 'lnetd route show'", r.Net)
		}
	}
	e.Node.Routes = slices.DeleteFunc(e.Node.Routes, func(r lnet.Route) bool {
		gone := slices.ContainsFunc(keysOf(r), func(key routeKey) bool { return doomed[key] })
		if gone {
			delete(e.Kept.routes, keyOf(r))
		}
		return gone
	})
}
