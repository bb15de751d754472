package lnetctl

import (
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// interfaceView is an interface's state and settings, and a line of net show's JSON.
type interfaceView struct {
	lnet.InterfaceInfo
	Tunables config.Values `json:"tunables,omitempty"`
	CPT      string        `json:"cpt"`
	// needsNID says that a backup must have the NID.
	needsNID bool
	// exported has map_on_demand written as a number, since lnetctl 2.17.0 cannot import its own "true".
	exported bool
}

func (v *interfaceView) hasOwnTimeout() bool {
	return v.Tunables["timeout"] != config.DefaultLNDTimeout
}

func interfaceViews(s *config.Summary, infos []lnet.InterfaceInfo) (views []interfaceView) {
	for _, info := range infos {
		view := interfaceView{InterfaceInfo: info, CPT: "[0]"}
		if i := slices.IndexFunc(s.Interfaces, func(i config.InterfaceSummary) bool { return i.NID == info.NID }); i >= 0 {
			view.Tunables, view.CPT, view.needsNID = s.Interfaces[i].Tunables, s.Interfaces[i].CPT, s.Interfaces[i].Secondary
		}
		views = append(views, view)
	}
	return views
}

func (l layout) nets(views []interfaceView, level int) string {
	var nets []nid.Net
	members := map[nid.Net][][]entry{}
	for _, v := range views {
		net := v.NID.Net()
		if level == levelBackup && net.Type == nid.Lo {
			continue
		}
		if members[net] == nil {
			nets = append(nets, net)
		}
		members[net] = append(members[net], l.localNI(&v, level))
	}
	section := listing("net")
	for _, net := range nets {
		section.items = append(section.items, []entry{scalar("net type", net), listing("local NI(s)", members[net]...)})
	}
	return l.or(wide).render(section)
}

func (l layout) localNI(v *interfaceView, level int) (fields []entry) {
	add := func(when bool, more ...entry) {
		if when {
			fields = append(fields, more...)
		}
	}
	loopback, device := v.NID == nid.Loopback(), -1
	if loopback {
		device = 0
	}
	add(level != levelBackup || v.needsNID, scalar("nid", v.NID))
	add(level != levelBackup, scalar("status", upOrDown(v.Up && v.ReportedDown == "")))
	add(v.Name != "", mapping("interfaces", quoted("0", v.Name)))
	add(level >= levelCounters, trafficTotals(v.Traffic))
	add(level >= levelRules, ruleInfo(v.Priorities))
	add(level >= levelHealth, append(trafficByType(v.Traffic), localHealth(&v.InterfaceInfo))...)
	add(level != 0, mapping("tunables", valuesOf(v.Tunables, "peer_timeout", "peer_credits", "peer_buffer_credits", "credits")...))
	add(level != 0 && (!loopback || l == layout215), mapping("lnd tunables", l.driverTunables(v, level)...))
	add(level >= levelCounters, scalar("dev cpt", device))
	add(level != 0, quoted("CPT", v.CPT))
	return fields
}

func (l layout) driverTunables(v *interfaceView, level int) (fields []entry) {
	if v.NID == nid.Loopback() {
		return nil
	}
	if v.NID.Net().Type == nid.O2IB {
		fields = valuesOf(v.Tunables, "peercredits_hiw", "concurrent_sends", "map_on_demand", "fmr_pool_size", "fmr_flush_trigger", "fmr_cache", "ntx")
		if l == layout215 {
			fields[1], fields[2] = fields[2], fields[1]
		} else if !v.exported {
			fields[2] = l.boolean("map_on_demand", v.Tunables["map_on_demand"] != 0)
		}
	}
	fields = append(fields, valuesOf(v.Tunables, "conns_per_peer")...)
	if l == layout217 && (level != levelBackup || v.hasOwnTimeout()) {
		fields = append(fields, valuesOf(v.Tunables, "timeout")...)
	}
	if l == layout217 {
		fields = append(fields, valuesOf(v.Tunables, "tos")...)
	}
	if v.exported {
		fields = append(fields, l.privateTunables(v)...)
	}
	return fields
}
