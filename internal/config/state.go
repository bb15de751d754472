package config

import (
	"maps"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// Kept is what a configuration holds beyond [lnet.Config]: settings as they were given, with or without effect.
// The zero value is empty.
type Kept struct {
	// Template has the settings that interfaces start from.
	Template lnet.Interface

	node       Values
	drivers    map[nid.Type]Values
	interfaces map[nid.NID]keptInterface
	routes     map[routeKey]Values
}

type keptInterface struct {
	values Values
	cpt    string
}

type routeKey struct {
	net     nid.Net
	gateway nid.NID
}

func keyOf(r lnet.Route) routeKey { return routeKey{r.Net, r.Gateway} }

func cloned[K comparable, V any](m map[K]V) map[K]V {
	clone := make(map[K]V, len(m))
	maps.Copy(clone, m)
	return clone
}

// State is a node's whole configuration.
type State struct {
	Node lnet.Config
	Kept Kept
	// Learned are the peers that the node knows, and nobody configured.
	Learned []lnet.PeerConfig
	// Forgotten are those of them, or their Others, that a change has deleted.
	Forgotten []lnet.PeerConfig
}

// Verb says what to do with a document.
type Verb string

// The verbs.
const (
	// Add adds what is missing, and updates what is there.
	Add Verb = "add"
	// Delete removes what is named.
	Delete Verb = "delete"
	// Tune changes the settings of the interfaces that are named, or of all if they name no net.
	Tune Verb = "tune"
	// Clear removes all nets, routes, peers and rules, whatever the document says.
	Clear Verb = "clear"
)

// Change is a document, and what to do with it.
type Change struct {
	Verb     Verb      `json:"verb"`
	Document *Document `json:"document"`
	// Strict suits commands: adding an interface that is there, or deleting anything that is not, is an error.
	Strict bool `json:"strict,omitempty"`
	// Fresh says that the document is a node's whole configuration, so a default net may be due.
	Fresh bool `json:"-"`
	// Fragment lets routes go unchecked if the document leaves the nets to others.
	Fragment bool `json:"-"`
	// Reading is the report that came with the document. If it has errors, nothing is applied.
	Reading Report `json:"-"`
}

// TouchesPeers reports whether the change needs [State.Learned] and the configured peers.
func (c Change) TouchesPeers() bool {
	namesPeers := c.Document != nil && len(c.Document.Peers) > 0
	return namesPeers || c.Verb == Clear
}

// SolePeer returns the peer of a command that adds or deletes one peer, and does nothing
// else. Such a change needs only those peers in the state that have the NIDs it names.
func (c Change) SolePeer() (Peer, bool) {
	d, addsOrDeletes := c.Document, c.Verb == Add || c.Verb == Delete
	if !c.Strict || !addsOrDeletes || d == nil || len(d.Peers) != 1 {
		return Peer{}, false
	}
	others := len(d.Interfaces) + len(d.NetRules) + len(d.Routes) + len(d.Rules) + len(d.Settings) + len(d.Drivers) + len(d.Accept.Text) + len(d.Allow.Text)
	return d.Peers[0], others == 0 && !c.Fresh
}

// editor carries out one change on a state that shares nothing with the original.
type editor struct {
	Change
	State
	Report
	host Host
	// foreign are the nets that were passed over for the lack of a driver.
	foreign map[nid.Net]bool
}

func (s *State) beginEdit(c Change, h Host) *editor {
	e := &editor{Change: c, State: *s, host: h, foreign: map[nid.Net]bool{}}
	if e.Document == nil {
		e.Document = new(Document)
	}
	e.Node = s.Node.Effective()
	e.Node.Peers = slices.Clone(s.Node.Peers)
	e.Kept = Kept{s.Kept.Template, cloned(s.Kept.node), cloned(s.Kept.drivers), cloned(s.Kept.interfaces), cloned(s.Kept.routes)}
	return e
}

// Apply changes the state, unless the report has errors. The report includes the change's Reading.
func (s *State) Apply(c Change, h Host) Report {
	if len(c.Reading.Errors) > 0 {
		return c.Reading
	}
	e := s.beginEdit(c, h)
	if len(e.Document.Pings)+len(e.Document.Discoveries) > 0 {
		e.warnf(Position{}, "`ping` and `discover` sections are skipped: 'import --exec' runs them")
	}
	switch c.Verb {
	case Add:
		e.addSettings()
		e.addInterfaces()
		e.addRoutes()
		e.addPeers()
		e.addRules()
	case Delete:
		e.deleteSettings()
		e.deleteRoutes()
		e.deleteInterfaces()
		e.deletePeers()
		e.deleteRules()
	case Tune:
		e.tuneInterfaces()
	case Clear:
		e.Node.Interfaces, e.Node.Routes, e.Node.Peers, e.Node.Rules, e.Node.Routing = nil, nil, nil, nil, false
		e.Kept.interfaces, e.Kept.routes = nil, nil
		for _, p := range e.Learned {
			e.Forgotten = append(e.Forgotten, lnet.PeerConfig{Primary: p.Primary})
		}
	default:
		e.errorf(Position{}, "unknown change %q", c.Verb)
	}
	return s.endEdit(e)
}

// endEdit takes the editor's state, unless that has errors.
func (s *State) endEdit(e *editor) Report {
	if len(e.Errors) == 0 {
		e.followLNDTimeout()
		e.checkWhole()
	}
	if len(e.Errors) == 0 {
		e.Node = e.Node.Effective()
		*s = e.State
	}
	e.Reading.Merge(e.Report)
	return e.Reading
}

func (e *editor) checkWhole() {
	whole := e.Node
	if e.isFragment() {
		whole.Routes = nil
	}
	e.check(Position{}, whole.Check())
}

func (e *editor) isFragment() bool { return e.Fragment && !e.Document.NamesNets() }

// objectf reports something that is an error in a command, but that an import passes over.
func (e *editor) objectf(at Position, format string, args ...any) {
	if e.Strict {
		e.errorf(at, format, args...)
	} else {
		e.warnf(at, format+"; it is skipped", args...)
	}
}

// assign returns values with settings added. seen has those that the document gave before.
func assign[T any](e *editor, knobs table[T], values Values, seen map[string]Setting, settings ...Setting) Values {
	values = cloned(values)
	for _, s := range settings {
		if !e.check(s.At, knobs.check(s)) || knobs.keepsDefault(s) {
			continue
		}
		if earlier, given := seen[s.Name]; given && earlier.Value != s.Value {
			e.warnf(s.At, "%s is set again: %d replaces the %d from %v", s.spelt(), s.Value, earlier.Value, earlier.At)
		}
		if e.Strict && knobs.isKept(s.Name) {
			e.notef(s.At, "no effect in lnetd: %s", s.Name)
		}
		values[s.Name], seen[s.Name] = s.Value, s
	}
	return values
}

func (e *editor) addSettings() {
	d, seen := e.Document, map[string]Setting{}
	given := assign(e, nodeKnobs, nil, seen, d.Settings...)
	nodeKnobs.store(&e.Node, given)
	maps.Copy(e.Kept.node, given)
	if now := globalKnobs.load(&e.Node, nil); now["retry_count"] > now["transaction_timeout"] {
		for _, name := range []string{"retry_count", "transaction_timeout"} {
			if s, given := seen[name]; given {
				e.errorf(s.At, "retry_count (%d) cannot be above transaction_timeout (%d)", now["retry_count"], now["transaction_timeout"])
				break
			}
		}
	}
	if d.Accept.Text != "" {
		e.check(d.Accept.At, e.Node.Accept.UnmarshalText([]byte(d.Accept.Text)))
	}
	if d.Allow.Text != "" {
		var err error
		e.Node.Allow, err = nid.ParseRanges(d.Allow.Text)
		e.check(d.Allow.At, err)
	}
	for _, driver := range drivers {
		e.Kept.drivers[driver] = assign(e, interfaceKnobs(driver), e.Kept.drivers[driver], map[string]Setting{}, e.driverSettings(driver)...)
	}
	for _, s := range d.Drivers {
		if s.OmniPath && !e.host.OmniPath {
			e.notef(s.At, "the options of ko2iblnd-opa apply only to a host with hfi or qib devices, and this has none")
		}
	}
	if len(d.Drivers) > 0 && !e.Fresh {
		e.notef(d.Drivers[0].At, "a driver's options apply to the interfaces that are named with them, or added later")
	}
}

func (e *editor) driverSettings(driver nid.Type) (settings []Setting) {
	for _, s := range e.Document.Drivers {
		if s.Driver == driver && (!s.OmniPath || e.host.OmniPath) {
			settings = append(settings, s.Setting)
		}
	}
	return settings
}

// deleteSettings turns routing off and gives the buffers their defaults, as lnetctl does.
func (e *editor) deleteSettings() {
	var left []Position
	for _, s := range e.Document.Settings {
		if k, ok := routerKnobs.find(s.Name); ok {
			k.set(&e.Node, 0)
		} else {
			left = append(left, s.At)
		}
	}
	for _, s := range e.Document.Drivers {
		left = append(left, s.At)
	}
	if e.Document.Accept.Text != "" {
		left = append(left, e.Document.Accept.At)
	}
	if len(left) > 0 {
		e.notef(left[0], "settings cannot be deleted, so they stay as they are")
	}
}
