package config

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

const (
	most = math.MaxInt32
	// DefaultLNDTimeout is the default of the "timeout" among an interface's "lnd tunables". It stands for the node's timeout.
	DefaultLNDTimeout = 50
	// keepDefault is what lnetctl takes for "not given", among the settings of an interface or a route.
	keepDefault = -1
	// MaxConnsPerPeer is the most that conns_per_peer can be.
	MaxConnsPerPeer = 127
)

// Values holds settings by name.
type Values map[string]int64

// knob is a setting of a T. One without a field has no effect: its value is only kept.
type knob[T any] struct {
	name      string
	low, high int64
	fallback  int64 // of one that is only kept
	get       func(*T) int64
	set       func(*T, int64)
	// defaults says that the knob takes keepDefault.
	defaults bool
}

func kept[T any](name string, low, high, fallback int64) knob[T] {
	return knob[T]{name: name, low: low, high: high, fallback: fallback}
}

func number[T any, N int | uint16 | uint32 | o2ib.KeyMode](name string, low, high int64, field func(*T) *N) knob[T] {
	return knob[T]{name: name, low: low, high: high, get: func(t *T) int64 { return int64(*field(t)) }, set: func(t *T, v int64) { *field(t) = N(v) }}
}

func seconds[T any](name string, low int64, field func(*T) *time.Duration) knob[T] {
	return knob[T]{name: name, low: low, high: most,
		get: func(t *T) int64 { return int64(*field(t) / time.Second) }, set: func(t *T, v int64) { *field(t) = time.Duration(v) * time.Second }}
}

func toggle[T any](name string, field func(*T) *bool) knob[T] {
	return knob[T]{name: name, high: 1, get: func(t *T) int64 { return bit.Of(*field(t)) }, set: func(t *T, v int64) { *field(t) = v != 0 }}
}

// optional is a setting that has the value unset until it is given another.
func optional[T any](name string, low, high, unset int64, field func(*T) *lnd.Setting) knob[T] {
	get := func(t *T) int64 {
		if s := field(t); s.IsSet {
			return int64(s.Value)
		}
		return unset
	}
	set := func(t *T, v int64) {
		*field(t) = lnd.Setting{}
		if v != unset {
			*field(t) = lnd.Setting{Value: uint8(min(v, math.MaxUint8)), IsSet: true}
		}
	}
	return knob[T]{name: name, low: low, high: high, get: get, set: set}
}

type table[T any] []knob[T]

// defaulting lets the knobs take keepDefault, unless that is a value of theirs.
func defaulting[T any](knobs ...knob[T]) table[T] {
	for i := range knobs {
		knobs[i].defaults = knobs[i].low >= 0
	}
	return knobs
}

func (t table[T]) keepsDefault(s Setting) bool {
	k, _ := t.find(s.Name)
	return k.defaults && s.Value == keepDefault
}

func (t table[T]) names() (names []string) {
	for _, k := range t {
		names = append(names, k.name)
	}
	return names
}

func (t table[T]) find(name string) (knob[T], bool) {
	if i := slices.IndexFunc(t, func(k knob[T]) bool { return k.name == name }); i >= 0 {
		return t[i], true
	}
	return knob[T]{}, false
}

func (t table[T]) check(s Setting) error {
	switch k, known := t.find(s.Name); {
	case !known:
		return fmt.Errorf("%s is not a setting here: there are %s", s.spelt(), strings.Join(t.names(), ", "))
	case t.keepsDefault(s):
	case s.Value < k.low || s.Value > k.high:
		return fmt.Errorf("%s is %d: it goes from %d to %d", s.spelt(), s.Value, k.low, k.high)
	}
	return nil
}

func (t table[T]) isKept(name string) bool {
	k, known := t.find(name)
	return known && k.set == nil
}

// store sets the fields that values name.
func (t table[T]) store(into *T, values Values) {
	for _, k := range t {
		if v, given := values[k.name]; given && k.set != nil {
			k.set(into, v)
		}
	}
}

// load returns every setting's value: its field's, or else the one given, or else its default.
func (t table[T]) load(from *T, given Values) Values {
	values := Values{}
	for _, k := range t {
		switch v, isGiven := given[k.name]; {
		case k.get != nil:
			values[k.name] = k.get(from)
		case isGiven:
			values[k.name] = v
		default:
			values[k.name] = k.fallback
		}
	}
	return values
}

// The settings of a node. lnetctl shows the first table as "global".
var (
	globalKnobs = table[lnet.Config]{
		kept[lnet.Config]("numa_range", 0, most, 0),
		kept[lnet.Config]("max_interfaces", 16, most, 200),
		toggle("discovery", func(c *lnet.Config) *bool { return &c.Tunables.Discovery }),
		toggle("drop_asym_route", func(c *lnet.Config) *bool { return &c.Tunables.DropAsymmetricRoute }),
		number("retry_count", 0, 255, func(c *lnet.Config) *int { return &c.Tunables.Retries }),
		seconds("transaction_timeout", 1, func(c *lnet.Config) *time.Duration { return &c.Timeout }),
		number("health_sensitivity", 0, 1000, func(c *lnet.Config) *int { return &c.Tunables.HealthSensitivity }),
		kept[lnet.Config]("recovery_interval", 1, most, 1),
		kept[lnet.Config]("router_sensitivity", 0, 100, 100),
		number("response_tracking", 0, 3, func(c *lnet.Config) *int { return &c.Tunables.ResponseTracking }),
		seconds("recovery_limit", 0, func(c *lnet.Config) *time.Duration { return &c.Tunables.RecoveryLimit }),
		seconds("max_recovery_ping_interval", 1, func(c *lnet.Config) *time.Duration { return &c.Tunables.MaxRecoveryInterval }),
	}
	// Stock has these only as module options, or not at all.
	extraKnobs = table[lnet.Config]{
		seconds("path_timeout", 1, func(c *lnet.Config) *time.Duration { return &c.Tunables.PathTimeout }),
		seconds("alive_router_check_interval", 1, func(c *lnet.Config) *time.Duration { return &c.Tunables.RouterCheckInterval }),
		seconds("router_ping_timeout", 1, func(c *lnet.Config) *time.Duration { return &c.Tunables.RouterPingTimeout }),
		toggle("check_routers_before_use", func(c *lnet.Config) *bool { return &c.Tunables.CheckRoutersBeforeUse }),
		toggle("avoid_asym_router_failure", func(c *lnet.Config) *bool { return &c.Tunables.AvoidAsymmetricRouterFailure }),
	}
	routerKnobs = table[lnet.Config]{
		toggle("routing", func(c *lnet.Config) *bool { return &c.Routing }),
		number("tiny_buffers", 0, most, func(c *lnet.Config) *int { return &c.Buffers.Tiny }),
		number("small_buffers", 0, most, func(c *lnet.Config) *int { return &c.Buffers.Small }),
		number("large_buffers", 0, most, func(c *lnet.Config) *int { return &c.Buffers.Large }),
	}
	// These restart the drivers that they concern.
	startKnobs = table[lnet.Config]{
		number("accept_port", 1, math.MaxUint16, func(c *lnet.Config) *uint16 { return &c.AcceptPort }),
		{
			name: "accept_port_bulk", low: 1, high: math.MaxUint16,
			get: func(c *lnet.Config) int64 { return int64(cmp.Or(c.AcceptPortBulk, c.AcceptPort)) },
			set: func(c *lnet.Config, v int64) { c.AcceptPortBulk = uint16(v) },
		},
		toggle("accept_default_port", func(c *lnet.Config) *bool { return &c.AcceptDefaultPort }),
		number("service", 1, math.MaxUint16, func(c *lnet.Config) *uint16 { return &c.Service }),
		optional("ko2iblnd_retry_count", 0, most, int64(rdma.DefaultPath().Retries), func(c *lnet.Config) *lnd.Setting { return &c.RDMARetries }),
		optional("ko2iblnd_rnr_retry_count", 0, most, int64(rdma.DefaultPath().NotReadyRetries), func(c *lnet.Config) *lnd.Setting { return &c.RDMANotReadyRetries }),
	}
	nodeKnobs = slices.Concat(globalKnobs, extraKnobs, routerKnobs, startKnobs)
)

// NodeSettings lists the settings that a running node can change.
func NodeSettings() []string { return slices.Concat(globalKnobs, extraKnobs, routerKnobs).names() }

// Defaults returns the values that a node's settings have until they are set.
func Defaults() Values { return nodeKnobs.load(new(lnet.Config{}.Effective()), nil) }

// HasEffect reports whether a setting of the node changes what it does.
func HasEffect(name string) bool { return !nodeKnobs.isKept(name) }

// OtherSettings lists the settings that lnetctl's YAML has no key for.
func OtherSettings() []string { return slices.Concat(startKnobs, extraKnobs).names() }

// The settings of an interface: "tunables", and each driver's "lnd tunables". Most take 0 for the default.
var (
	commonKnobs = defaulting(
		kept[lnet.Interface]("peer_timeout", 0, most, 180),
		number("peer_credits", 0, most, func(i *lnet.Interface) *int { return &i.PeerCredits }),
		// It is shown as it was given, since 0 means to follow peer_credits.
		knob[lnet.Interface]{name: "peer_buffer_credits", high: most, set: func(i *lnet.Interface, v int64) { i.PeerBufferCredits = int(v) }},
		number("credits", 0, most, func(i *lnet.Interface) *int { return &i.Credits }),
	)
	tcpKnobs = defaulting(
		number("conns_per_peer", 0, MaxConnsPerPeer, func(i *lnet.Interface) *int { return &i.ConnsPerPeer }),
		knob[lnet.Interface]{name: "timeout", high: most, get: timeoutOf, set: setTimeout},
		optional("tos", -1, 255, -1, func(i *lnet.Interface) *lnd.Setting { return &i.TOS }),
	)
	// Only lnetd has these.
	ownO2IBKnobs = table[lnet.Interface]{
		number("keys", 0, int64(o2ib.KeysLasting), func(i *lnet.Interface) *o2ib.KeyMode { return &i.Keys }),
		toggle("shared_receives", func(i *lnet.Interface) *bool { return &i.SharedReceives }),
	}
	o2ibKnobs = slices.Concat(defaulting(
		number("peercredits_hiw", 0, most, func(i *lnet.Interface) *int { return &i.HighWater }),
		number("concurrent_sends", 0, most, func(i *lnet.Interface) *int { return &i.ConcurrentSends }),
		kept[lnet.Interface]("map_on_demand", 0, most, 1),
		kept[lnet.Interface]("fmr_pool_size", 0, most, 512),
		kept[lnet.Interface]("fmr_flush_trigger", 0, most, 384),
		kept[lnet.Interface]("fmr_cache", 0, most, 1),
		kept[lnet.Interface]("ntx", 0, most, 512),
	), tcpKnobs, ownO2IBKnobs)
)

func timeoutOf(i *lnet.Interface) int64 {
	return cmp.Or(int64(i.Timeout/time.Second), DefaultLNDTimeout)
}

func setTimeout(i *lnet.Interface, seconds int64) {
	i.Timeout = time.Duration(seconds) * time.Second
	if seconds == DefaultLNDTimeout {
		i.Timeout = 0
	}
}

// drivers are the types of net that lnetd has a driver for.
var drivers = []nid.Type{nid.TCP, nid.O2IB}

func driverKnobs(t nid.Type) table[lnet.Interface] {
	if t == nid.O2IB {
		return o2ibKnobs
	}
	return tcpKnobs
}

func interfaceKnobs(t nid.Type) table[lnet.Interface] {
	return slices.Concat(commonKnobs, driverKnobs(t))
}

var routeKnobs = defaulting(
	knob[lnet.Route]{
		name: "hop", low: -1, high: 255,
		get: func(r *lnet.Route) int64 { return int64(cmp.Or(r.Hops, -1)) }, set: func(r *lnet.Route, v int64) { r.Hops = int(max(v, 0)) },
	},
	number("priority", 0, math.MaxUint32, func(r *lnet.Route) *uint32 { return &r.Priority }),
	kept[lnet.Route]("health_sensitivity", 0, most, 1),
)

// ParseValue reads a whole number, or a word for on or off.
func ParseValue(name, text string) (int64, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	switch text {
	case "true", "yes", "on", "enabled":
		return 1, nil
	case "false", "no", "off", "disabled":
		return 0, nil
	}
	digits, isHex := strings.CutPrefix(text, "0x")
	base := 10
	if isHex {
		base = 16
	}
	v, err := strconv.ParseInt(digits, base, 64)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s has the invalid value %q: write a whole number in digits, with no unit", name, text)
	case !isHex && v > 7 && text[0] == '0':
		return 0, fmt.Errorf("%s is %s, which Lustre may read as octal: leave out the leading zero", name, text)
	}
	return v, nil
}
