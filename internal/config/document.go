// Package config reads the files that configure Lustre's LNet, and applies them to a node's configuration.
//
// [Read] turns files into a [Document], which says the same on every host. A
// command builds one directly. [State.Apply] then gives it its meaning on one [Host].
package config

import (
	"cmp"
	"net/netip"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// Document is what files or a command say.
type Document struct {
	Interfaces []InterfaceEntry `json:"interfaces,omitempty"`
	NetRules   []NetRule        `json:"net_rules,omitempty"`
	Routes     []RouteEntry     `json:"routes,omitempty"`
	Peers      []Peer           `json:"peers,omitempty"`
	Rules      []Rule           `json:"rules,omitempty"`
	Settings   []Setting        `json:"settings,omitempty"` // of the whole node
	// Drivers holds the defaults of the interfaces to come.
	Drivers []DriverSetting `json:"drivers,omitempty"`
	// Accept is the policy for TCP source ports.
	Accept Word `json:"accept,omitzero"`
	// Allow lists the NID ranges that may connect.
	Allow Word `json:"allow,omitzero"`
	// Pings and Discoveries are the NIDs that 'import --exec' contacts.
	Pings, Discoveries []nid.NID `json:"-"`
	// DefaultIB names the interface of an o2ib net that names none.
	DefaultIB string `json:"default_ib,omitempty"`
	// DefaultNet asks for tcp on the first interface if no net is named.
	DefaultNet bool `json:"default_net,omitempty"`
	// Sections has the top-level YAML keys, even those with nothing under them.
	Sections map[string]bool `json:"-"`
}

// Word is a piece of text, and where it stands.
type Word struct {
	At   Position `json:"at"`
	Text string   `json:"text"`
}

// Setting is a number, under the name that lnetctl shows.
type Setting struct {
	At    Position `json:"at"`
	Name  string   `json:"name"`
	Value int64    `json:"value"`
	// Written is the name as a file has it.
	Written string `json:"-"`
}

func (s Setting) spelt() string { return cmp.Or(s.Written, s.Name) }

// DriverSetting is an option of a driver's module.
type DriverSetting struct {
	Setting
	Driver nid.Type `json:"driver"`
	// OmniPath limits it to hosts with such a device.
	OmniPath bool `json:"omni_path,omitempty"`
}

// InterfaceEntry names local interfaces of a net. With neither Name nor Addr it
// stands for the default one when adding, and for all of them otherwise.
type InterfaceEntry struct {
	At     Position   `json:"at"`
	Net    nid.Net    `json:"net"`
	Name   string     `json:"name,omitempty"`
	Addr   netip.Addr `json:"addr,omitzero"`
	AddrAt Position   `json:"addr_at"`
	// Siblings are the other names that share Addr's entry, any of which may have it.
	Siblings []string  `json:"siblings,omitempty"`
	Settings []Setting `json:"settings,omitempty"`
	CPT      string    `json:"cpt,omitempty"`
}

// NetRule is a rule of ip2nets: its interfaces are for the hosts that have an address in one of its ranges.
type NetRule struct {
	At         Position         `json:"at"`
	Interfaces []InterfaceEntry `json:"interfaces"`
	Ranges     nid.Pattern      `json:"ranges,omitzero"` // written as tcp NIDs
	// Selects marks the YAML form, in which the ranges also pick the interfaces, and a net's first matching rule is its only one.
	Selects bool `json:"selects,omitempty"`
}

// RouteEntry is a route. For deleting and showing, a zero Gateway or Net means any.
type RouteEntry struct {
	At       Position  `json:"at"`
	Net      nid.Net   `json:"net"`
	Gateway  nid.NID   `json:"gateway"`
	Settings []Setting `json:"settings,omitempty"`
	// SiteWide marks an entry of the routes option, from which each node takes what concerns it.
	SiteWide bool `json:"site_wide,omitempty"`
}

// Peer is a peer, or some of its NIDs.
type Peer struct {
	At        Position  `json:"at"`
	Primary   nid.NID   `json:"primary"`
	NIDs      []nid.NID `json:"nids,omitempty"`
	MultiRail *bool     `json:"multi_rail,omitempty"`
	// Learned marks a saved peer that nobody had configured.
	Learned bool `json:"learned,omitempty"`
}

// Rule is a selection policy. In a command that deletes, one with neither patterns nor an Index means all.
type Rule struct {
	At Position `json:"at"`
	lnet.Rule
	HasPriority bool `json:"has_priority,omitempty"`
	Index       *int `json:"index,omitempty"`
}

// NamesNets reports whether the document says which nets a node has.
func (d *Document) NamesNets() bool { return len(d.Interfaces)+len(d.NetRules) > 0 }
