package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// Differences says in a phrase each what has changed from an earlier state: settings first, and peers last.
func (s *State) Differences(before *State, h Host) []string {
	was, is := before.Summary(h), s.Summary(h)
	list := changedValues("", was.Settings, is.Settings)
	if was.Accept != is.Accept {
		list = append(list, fmt.Sprintf("accept: %s to %s", was.Accept, is.Accept))
	}
	if was.Allow != is.Allow {
		list = append(list, fmt.Sprintf("allow: %q to %q", was.Allow, is.Allow))
	}
	for _, driver := range drivers {
		list = append(list, changedValues(fmt.Sprintf("%v default ", nid.Net{Type: driver}), before.Kept.drivers[driver], s.Kept.drivers[driver])...)
	}
	list = append(list, changedItems(was.Interfaces, is.Interfaces, interfaceTitle, func(title string, a, b InterfaceSummary) []string {
		return changedValues(title+" ", a.Tunables, b.Tunables)
	})...)
	if !slices.Equal(was.Routes, is.Routes) {
		list = append(list, changedItems(was.Routes, is.Routes, routeTitle, func(title string, a, b RouteSummary) []string {
			return changedValues(title+" ", routeValues(a), routeValues(b))
		})...)
	}
	if a, b := rulesText(was.Rules), rulesText(is.Rules); a != b {
		list = append(list, fmt.Sprintf("udsp: %s to %s", a, b))
	}
	list = append(list, changedItems(before.Node.Peers, s.Node.Peers, peerTitle, changedPeer)...)
	for _, p := range s.Forgotten {
		if len(p.Others) == 0 {
			list = append(list, fmt.Sprintf("deleted discovered peer %v", p.Primary))
		} else {
			list = append(list, fmt.Sprintf("deleted %v of discovered peer %v", p.Others, p.Primary))
		}
	}
	return list
}

func changedValues(prefix string, was, is Values) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(is)) {
		if old, had := was[name]; !had {
			list = append(list, fmt.Sprintf("%s%s: set to %d", prefix, name, is[name]))
		} else if old != is[name] {
			list = append(list, fmt.Sprintf("%s%s: %d to %d", prefix, name, old, is[name]))
		}
	}
	return list
}

// changedItems compares two lists of things that are known by their titles.
func changedItems[T InterfaceSummary | RouteSummary | lnet.PeerConfig](was, is []T, titleOf func(T) string, compare func(string, T, T) []string) (list []string) {
	unmatched := make(map[string]T, len(was))
	for _, item := range was {
		unmatched[titleOf(item)] = item
	}
	for _, item := range is {
		title := titleOf(item)
		if old, had := unmatched[title]; had {
			list = append(list, compare(title, old, item)...)
		} else {
			list = append(list, "added "+title)
		}
		delete(unmatched, title)
	}
	for _, title := range slices.Sorted(maps.Keys(unmatched)) {
		list = append(list, "deleted "+title)
	}
	return list
}

func interfaceTitle(i InterfaceSummary) string {
	return fmt.Sprintf("interface %v (%s)", i.NID, i.Name)
}

func routeTitle(r RouteSummary) string { return fmt.Sprintf("route to %v via %v", r.Net, r.Gateway) }

func routeValues(r RouteSummary) Values {
	return Values{"hop": r.Hop, "priority": r.Priority, "health_sensitivity": r.HealthSensitivity}
}

func peerTitle(p lnet.PeerConfig) string { return "peer " + p.Primary.String() }

func changedPeer(title string, was, is lnet.PeerConfig) (list []string) {
	if !slices.Equal(was.Others, is.Others) {
		list = append(list, fmt.Sprintf("%s other NIDs: %v to %v", title, was.Others, is.Others))
	}
	if was.NonMultiRail != is.NonMultiRail {
		list = append(list, fmt.Sprintf("%s Multi-Rail: %v to %v", title, !was.NonMultiRail, !is.NonMultiRail))
	}
	return list
}

func rulesText(rules []lnet.Rule) string {
	text, _ := json.Marshal(rules) // patterns and numbers always encode
	return string(text)
}
