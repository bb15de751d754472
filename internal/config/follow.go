package config

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// Follow makes the changes that lead from was to is, which are two readings of a node's files, unless the report has errors.
// What is the same in both stays as commands have left it.
func (s *State) Follow(was, is *State, h Host) Report {
	e := s.beginEdit(Change{}, h)
	e.followSettings(was, is)
	e.followInterfaces(was, is)
	e.followRoutes(was, is)
	e.deleteStrandedRoutes()
	e.Node.Peers = followList(e.Node.Peers, was.Node.Peers, is.Node.Peers, primaryOf, followPeer)
	e.Node.Rules = followList(e.Node.Rules, was.Node.Rules, is.Node.Rules, ruleKey, nil)
	return s.endEdit(e)
}

func (e *editor) followSettings(was, is *State) {
	before, changed := nodeKnobs.load(&was.Node, was.Kept.node), nodeKnobs.load(&is.Node, is.Kept.node)
	maps.DeleteFunc(changed, func(name string, value int64) bool {
		_, wasGiven := was.Kept.node[name]
		_, isGiven := is.Kept.node[name]
		return value == before[name] && (wasGiven || !isGiven)
	})
	nodeKnobs.store(&e.Node, changed)
	e.Kept.node = followValues(e.Kept.node, was.Kept.node, is.Kept.node)
	if was.Node.Accept != is.Node.Accept {
		e.Node.Accept = is.Node.Accept
	}
	if fmt.Sprint(was.Node.Allow) != fmt.Sprint(is.Node.Allow) {
		e.Node.Allow = is.Node.Allow
	}
	for driver, values := range is.Kept.drivers {
		e.Kept.drivers[driver] = followValues(e.Kept.drivers[driver], was.Kept.drivers[driver], values)
	}
}

func (e *editor) followInterfaces(was, is *State) {
	ran := slices.Clone(e.Node.Interfaces)
	e.Node.Interfaces = followList(e.Node.Interfaces, was.Node.Interfaces, is.Node.Interfaces, nidOf, nil)
	for _, i := range is.Node.Interfaces {
		id := nidOf(i)
		before, after, at := was.Kept.interfaces[id], is.Kept.interfaces[id], e.interfaceIndex(id)
		isSame := slices.Contains(was.Node.Interfaces, i) && before.cpt == after.cpt && maps.Equal(before.values, after.values)
		if isSame || at < 0 {
			continue
		}
		kept := keptInterface{cloned(after.values), after.cpt}
		if slices.ContainsFunc(ran, func(r lnet.Interface) bool { return nidOf(r) == id }) {
			kept.values = followValues(e.Kept.interfaces[id].values, before.values, after.values)
		}
		e.Node.Interfaces[at].Name = i.Name
		e.tune(id, kept, InterfaceEntry{}, map[string]Setting{})
	}
	maps.DeleteFunc(e.Kept.interfaces, func(id nid.NID, _ keptInterface) bool { return e.interfaceIndex(id) < 0 })
}

func (e *editor) followRoutes(was, is *State) {
	ran := map[routeKey]bool{}
	for _, r := range e.Node.Routes {
		ran[keyOf(r)] = true
	}
	e.Node.Routes = followList(e.Node.Routes, was.Node.Routes, is.Node.Routes, keyOf, nil)
	kept := map[routeKey]Values{}
	for i, r := range e.Node.Routes {
		key := keyOf(r)
		kept[key] = cloned(is.Kept.routes[key])
		if ran[key] {
			kept[key] = followValues(e.Kept.routes[key], was.Kept.routes[key], is.Kept.routes[key])
		}
		e.Node.Routes[i] = lnet.Route{Net: r.Net, Gateway: r.Gateway}
		routeKnobs.store(&e.Node.Routes[i], kept[key])
	}
	e.Kept.routes = kept
}

func primaryOf(p lnet.PeerConfig) nid.NID { return p.Primary }

func followPeer(running, was, is lnet.PeerConfig) lnet.PeerConfig {
	running.Others = followList(running.Others, was.Others, is.Others, func(id nid.NID) nid.NID { return id }, nil)
	if was.NonMultiRail != is.NonMultiRail {
		running.NonMultiRail = is.NonMultiRail
	}
	return running
}

func ruleKey(r lnet.Rule) string { return rulesText([]lnet.Rule{r}) }

// followValues returns running with the settings that the files have added, changed or dropped.
func followValues(running, was, is Values) Values {
	running = cloned(running)
	for name := range was {
		if _, stays := is[name]; !stays {
			delete(running, name)
		}
	}
	for name, value := range is {
		if before, wasGiven := was[name]; !wasGiven || before != value {
			running[name] = value
		}
	}
	return running
}

// followList returns running with the items that the files have added or changed, and without those that they have dropped.
// If the files list other items than before, or in another order, theirs come first and in their order.
// update, if set, gives the new value of a running item that the files have.
func followList[T lnet.Interface | lnet.Route | lnet.PeerConfig | lnet.Rule | nid.NID, Key comparable](running, was, is []T, keyOf func(T) Key, update func(running, was, is T) T) (result []T) {
	placesIn := func(list []T) map[Key]int {
		places := make(map[Key]int, len(list))
		for i, item := range list {
			places[keyOf(item)] = i + 1
		}
		return places
	}
	runs, before, after := placesIn(running), placesIn(was), placesIn(is)
	for _, item := range running {
		wasAt, isAt := before[keyOf(item)], after[keyOf(item)]
		if wasAt > 0 && isAt == 0 {
			continue
		}
		if isAt > 0 && update != nil {
			var earlier T
			if wasAt > 0 {
				earlier = was[wasAt-1]
			}
			item = update(item, earlier, is[isAt-1])
		}
		result = append(result, item)
	}
	for _, item := range is {
		key := keyOf(item)
		if isNews := before[key] == 0 || !reflect.DeepEqual(was[before[key]-1], item); isNews && runs[key] == 0 {
			result = append(result, item)
		}
	}
	if !maps.Equal(before, after) {
		rank := func(item T) int { return cmp.Or(after[keyOf(item)], len(is)+1) }
		slices.SortStableFunc(result, func(a, b T) int { return cmp.Compare(rank(a), rank(b)) })
	}
	return result
}
