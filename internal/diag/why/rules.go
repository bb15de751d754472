package why

// Which stories belong together.

import (
	"maps"
	"slices"

	"github.com/lnetd/lnetd/nid"
)

// namesFarNID reports whether a route's story has the router's NID on the far net. The kernel logs a router's primary NID, on whichever net that is.
func (s *story) namesFarNID() bool { return s.nets.has(s.nid.Net()) }

func routeNets(s *story) []key  { return keysOf(s.nets, netKey) }
func targetKeys(s *story) []key { return keysOf(s.targets, targetKey) }

// isFaint reports that nothing above LNet has noticed the story.
func (s *story) isFaint() bool { return len(s.evidence) == 1 && s.has(undelivered) }

// hasLostItsRoutes reports that a server which this host had been using had no route left. The settings once allowed one.
func (s *story) hasLostItsRoutes() bool { return s.has(noRoute) && s.has(lost, restored) }

var anyLink = key{subject: subject{topic: ofLink}}

// withinHost are the rules for one timeline. A fault of the host itself explains one of its peers.
var withinHost = []rule{
	{ // outages in which the same read or write failed
		offers: resentKeys, seeks: resentKeys, memory: quietTime,
	},
	{ // a large segment that is stuck on the way to a router holds up its pings
		offers: func(s *story) []key { return keysIf(s.has(largeStalled), routeNets(s)...) },
		seeks:  routeNets, memory: transactionTimeout,
		accepts: func(stall, route *story) bool {
			return route.nid == stall.nid || (route.namesFarNID() && stall.has(routeDown))
		},
	},
	{ // one route, under two NIDs of its router
		offers: routeNets, seeks: routeNets,
		accepts: func(a, b *story) bool { return a.namesFarNID() != b.namesFarNID() && a.startsWith(b, sameMoment) },
	},
	{ // a link takes down the peers and routers on its net. Where only its device is known, that may be any.
		offers: func(s *story) []key {
			return append(keysIf(s.topic == ofLink || s.has(lockedUp), netKey(s.nid.Net())), keysIf(s.topic == ofLink, anyLink)...)
		},
		seeks: func(s *story) []key {
			if !s.isSymptom() && !s.isOfRoute() {
				return nil
			}
			return append([]key{netKey(s.nid.Net()), {}}, keysIf(s.namesFarNID(), anyLink)...)
		},
		lead: quickReconnect, memory: transactionTimeout,
	},
	{ // failed messages as a route goes down are those to its router
		offers:  func(s *story) []key { return keysIf(s.isOfRoute(), key{}) },
		seeks:   func(s *story) []key { return keysIf(s.isFaint(), key{}) },
		lead:    sameMoment,
		accepts: func(route, s *story) bool { return route.startsWith(s, sameMoment) },
	},
	{ // a peer on another net that fails just as a server's last route goes is its router; the kernel does not log every route that goes down
		offers: func(s *story) []key { return keysIf(s.hasLostItsRoutes(), key{}) },
		seeks:  func(s *story) []key { return keysIf(s.isFaint() && s.nid.IsValid(), key{}) },
		lead:   sameMoment,
		accepts: func(server, s *story) bool {
			return server.startsWith(s, sameMoment) && s.nid.Net() != server.nid.Net()
		},
	},
	{ // a route takes down the peers behind it
		offers: routeNets,
		seeks:  func(s *story) []key { return keysIf(s.isSymptom() && s.nid.IsValid(), netKey(s.nid.Net())) },
		lead:   noticeTime, memory: transactionTimeout,
		accepts: func(route, s *story) bool {
			return !s.isMended || s.end.After(route.start)
		},
	},
	{ // a server that is stuck or has restarted loses its clients
		offers: func(s *story) []key { return keysIf(s.has(crashed, stuckService, restarted), key{}) },
		seeks: func(s *story) []key {
			return keysIf(s.isOfPeer() && (s.has(noTarget) || (s.isSymptom() && !s.hasEviction() && !s.hasFailedMessages())), key{})
		},
		lead: noticeTime,
	},
	{ // a line that names no peer belongs to what else was going on
		offers: func(s *story) []key {
			return keysIf((s.topic == ofLink && !s.isHint()) || (s.isOfPeer() && s.nid.IsValid()), key{})
		},
		seeks: func(s *story) []key { return keysIf(s.isSymptom() && !s.nid.IsValid() && !s.hasEviction(), key{}) },
		lead:  noticeTime,
	},
}

// isHint marks a story that matters only if it explains another: Lustre may not use that link, or not have noticed that lockup.
func (s *story) isHint() bool {
	return s.device != "" && !slices.ContainsFunc(s.evidence, func(e evidence) bool { return e.sign.topic() == ofPeer })
}

func sameSubject(s *story) []key {
	if s.topic == ofLink {
		return []key{anyLink}
	}
	return keysIf(s.topic == ofModules || (s.isOfPeer() && s.nid.IsValid()), key{subject: s.subject})
}

// sharing are the rules that find what victims have in common. It may be that their times cannot be compared.
func sharing(isTimed bool) []rule {
	return []rule{
		{ // hosts that lost the same peer, the same router, or their links at one moment
			offers: sameSubject, seeks: sameSubject,
			accepts: func(a, b *story) bool {
				isSameFault := a.cause().sign == b.cause().sign || (a.isSymptom() && b.isSymptom() && a.hasEviction() == b.hasEviction())
				return isSameFault && overlap(b.hosts, a.hosts) == 0 && len(b.hosts) > 0 && (a.topic != ofLink || (isTimed && a.startsWith(b, sameMoment)))
			},
		},
		{ // hosts that lost the servers behind a router, and have not logged the route
			offers: func(s *story) []key { return keysIf(s.isOfRoute(), keysOf(s.peers, peerKey)...) },
			seeks:  func(s *story) []key { return keysIf(s.isSymptom() && isTimed, peerKey(s.nid)) },
			lead:   noticeTime,
		},
	}
}

// samePeriod joins the stories of peers that the same hosts lost together.
var samePeriod = rule{
	offers: func(s *story) []key { return victims(s, len(s.hosts)) },
	seeks:  func(s *story) []key { return victims(s, 8) },
	accepts: func(a, b *story) bool {
		shared := overlap(b.hosts, a.hosts)
		isAlike := a.cause().sign == b.cause().sign || (a.isSymptom() && b.isSymptom() && !a.has(lockEviction, silenceEviction) && !b.has(lockEviction, silenceEviction))
		return isAlike && a.nid != b.nid && a.has(noRoute) == b.has(noRoute) && a.startsWith(b, noticeTime/2) && 2*shared >= max(len(a.hosts), len(b.hosts))
	},
}

// flapping makes one incident of a link or a route that fails again and again.
var flapping = rule{
	offers: flapper, seeks: flapper, memory: quietTime,
	accepts: func(a, b *story) bool { return maps.Equal(a.hosts, b.hosts) },
}

func flapper(s *story) []key {
	return keysIf(s.topic == ofLink || s.isOfRoute(), key{subject: s.subject, host: s.evidence[0].host})
}

func victims(s *story, most int) (keys []key) {
	if !s.isOfPeer() || s.isOfRoute() {
		return nil
	}
	if len(s.hosts) == 0 { // the log has no host name
		return []key{{}}
	}
	for _, host := range sorted(s.hosts)[:min(most, len(s.hosts))] {
		keys = append(keys, hostKey(host))
	}
	return keys
}

func overlap(few, many set[string]) (count int) {
	for member := range few {
		if many.has(member) {
			count++
		}
	}
	return count
}

// bothEnds are the rules for logs from both ends of a connection. nids has those that each host has logged as its own.
func bothEnds(nids map[string]set[nid.NID]) []rule {
	// mayBeClient is also true for a host whose NIDs are not known.
	mayBeClient := func(server, s *story) bool {
		for host := range s.hosts {
			if own := nids[host]; len(own) == 0 || slices.ContainsFunc(slices.Collect(maps.Keys(own)), server.peers.has) {
				return overlap(s.hosts, server.hosts) == 0
			}
		}
		return false
	}
	return []rule{
		{ // a server's own fault explains why others lost it
			offers: func(s *story) (keys []key) {
				if s.topic == ofHost {
					keys = targetKeys(s)
				}
				for host := range s.hosts {
					if s.topic == ofHost || s.topic == ofLink || s.cause() == serverSlow {
						keys = append(keys, keysOf(nids[host], peerKey)...)
					}
				}
				return keys
			},
			seeks: func(s *story) []key {
				if isVictim := s.isSymptom() || (s.isOfPeer() && s.has(noListener, noTarget, serverRestarted)); !isVictim || s.has(lateReply) {
					return nil
				}
				return append(keysOf(s.peers, peerKey), targetKeys(s)...)
			},
			lead: restartTime,
			accepts: func(server, s *story) bool {
				if server.isOfPeer() && (s.hasFailedMessages() || !mayBeClient(server, s)) { // a slow server explains no failure of LNet
					return false
				}
				return !s.isMended || s.end.Add(sameMoment).After(server.start)
			},
		},
		{ // only the server knows why it has evicted a client
			offers: func(s *story) []key { return keysIf(s.hasEviction() && !s.has(evicted, forgotten), targetKeys(s)...) },
			seeks:  func(s *story) []key { return keysIf(s.has(evicted, forgotten), targetKeys(s)...) },
			lead:   restartTime,
			accepts: func(server, s *story) bool {
				return mayBeClient(server, s) && s.end.Add(sameMoment).After(server.start)
			},
			memory: noticeTime, // a client learns of it with its next request
		},
	}
}
