package config

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

// module lists a kernel module's options.
type module struct {
	driver nid.Type // 0 for lnet itself
	// settings maps options to the settings that they give.
	settings map[string]string
	// texts are the options whose values are not numbers.
	texts []string
	// idle are the other options, which only tune the kernel.
	idle []string
	// missed are options without effect here, on which a site may rely.
	missed []string
}

func sameNames(renamed map[string]string, names string) map[string]string {
	for name := range strings.FieldsSeq(names) {
		renamed[name] = name
	}
	return renamed
}

const omniPathAlias = "ko2iblnd_opa"

var modules = map[string]module{
	"lnet": {
		settings: sameNames(map[string]string{
			"lnet_numa_range": "numa_range", "lnet_interfaces_max": "max_interfaces", "lnet_peer_discovery_disabled": "discovery",
			"lnet_drop_asym_route": "drop_asym_route", "lnet_retry_count": "retry_count", "lnet_transaction_timeout": "transaction_timeout",
			"lnet_health_sensitivity": "health_sensitivity", "lnet_recovery_interval": "recovery_interval",
			"router_sensitivity_percentage": "router_sensitivity", "lnet_response_tracking": "response_tracking",
			"lnet_recovery_limit": "recovery_limit", "lnet_max_recovery_ping_interval": "max_recovery_ping_interval",
			"forwarding": "routing", "tiny_router_buffers": "tiny_buffers", "small_router_buffers": "small_buffers", "large_router_buffers": "large_buffers",
		}, "alive_router_check_interval router_ping_timeout check_routers_before_use avoid_asym_router_failure accept_port accept_port_bulk peer_buffer_credits"),
		texts: []string{"networks", "ip2nets", "routes", "accept"},
		idle: strings.Fields(`config_on_load lock_prim_nid use_tcp_bonding rnet_htable_size portal_rotor local_nid_dist_zero enable_sysctl_setup
			live_router_check_interval dead_router_check_interval auto_down accept_timeout accept_backlog cpu_pattern cpu_npartitions`),
	},
	"ko2iblnd": {
		driver: nid.O2IB,
		settings: sameNames(map[string]string{
			"peer_credits_hiw": "peercredits_hiw", "retry_count": "ko2iblnd_retry_count", "rnr_retry_count": "ko2iblnd_rnr_retry_count",
		}, `peer_timeout peer_credits peer_buffer_credits credits
			concurrent_sends map_on_demand fmr_pool_size fmr_flush_trigger fmr_cache ntx conns_per_peer timeout tos service`),
		texts:  []string{"ipif_name"},
		idle:   strings.Fields("wrq_sge use_privileged_port dev_failover use_fastreg_gaps keepalive nscheds"),
		missed: []string{"require_privileged_port", "cksum", "ib_mtu"},
	},
	"ksocklnd": {
		driver:   nid.TCP,
		settings: sameNames(map[string]string{"sock_timeout": "timeout"}, "peer_timeout peer_credits peer_buffer_credits credits conns_per_peer tos"),
		idle: strings.Fields(`skip_mr_route_setup zc_recv_min_nfrags zc_recv zc_min_payload nonblk_zcack enable_irq_affinity inject_csum_error
			keepalive_intvl keepalive_count keepalive_idle keepalive round_robin nagle rx_buffer_size tx_buffer_size min_bulk typed_conns eager_ack
			max_reconnectms min_reconnectms nconnds_max nconnds nscheds`),
		missed: []string{"enable_csum"},
	},
}

func (m module) options() []string {
	return slices.Concat(m.texts, slices.Sorted(maps.Keys(m.settings)), m.idle, m.missed)
}

// underscored returns a module's or an option's name as the kernel compares it.
func underscored(name string) string { return strings.ReplaceAll(name, "-", "_") }

var modprobeLine = regexp.MustCompile(`^(\S+)\s+(\S+)\s*(.*)$`)

func (r *reader) readModprobe(text string) {
	for _, line := range r.logicalLines(text) {
		if r.givesUp() {
			return
		}
		parts := modprobeLine.FindStringSubmatch(line.Text)
		if parts == nil {
			parts = []string{"", "", "", ""}
		}
		command, name := strings.ToLower(parts[1]), underscored(strings.ToLower(parts[2]))
		moduleMiscased := command == "options" && name != underscored(parts[2])
		if command != parts[1] || moduleMiscased {
			r.warnf(line.At, "write `%s %s`: modprobe compares words by exact case, and skips this line", command, strings.ToLower(parts[2]))
		}
		switch command {
		case "options":
			r.readOptions(name, logicalLine{Word{line.At, parts[3]}, line.tails})
		case "install", "remove":
			r.notef(line.At, "the `%s` command for %s is not run", command, parts[2])
		case "alias", "blacklist", "softdep", "weakdep":
			r.noEffect(line.At, command+" "+parts[2])
		default:
			r.errorf(line.At, "modprobe has no such command: write `options MODULE NAME=VALUE`, and end a line that goes on with a backslash")
		}
	}
}

func (r *reader) readOptions(moduleName string, text logicalLine) {
	omniPath := moduleName == omniPathAlias
	if omniPath {
		moduleName = "ko2iblnd"
	}
	m, known := modules[moduleName]
	if !known {
		if near := nearest(moduleName, slices.Sorted(maps.Keys(modules))); near != "" {
			r.warnf(text.At, "the options of %s are skipped; did you mean `%s`?", moduleName, near)
		} else {
			r.notef(text.At, "the options of %s are skipped: only those of lnet, ko2iblnd and ksocklnd apply", moduleName)
		}
		return
	}
	options := m.options()
	for _, o := range r.splitOptions(text) {
		name, known := spelling(o.name, options)
		if !known {
			if !r.tolerates(o.at) {
				return
			}
			r.unknownOption(o.at, moduleName, o.name)
			continue
		}
		if name != underscored(o.name) {
			r.warnf(o.at, "write `%s`: the kernel ignores `%s`", name, o.name)
		}
		r.readOption(m, name, Word{o.at, o.value}, omniPath)
	}
}

func (r *reader) unknownOption(at Position, moduleName, name string) {
	options := modules[moduleName].options()
	near := nearest(name, options)
	if prefixed, found := spelling("lnet_"+name, options); found {
		near = prefixed
	}
	if near != "" {
		r.errorf(at, "%s has no option `%s`; did you mean `%s`?", moduleName, name, near)
		return
	}
	for _, other := range slices.Sorted(maps.Keys(modules)) {
		if slices.Contains(modules[other].options(), name) {
			r.warnf(at, "%s has no option `%s`, so it is ignored; did you mean `options %s`?", moduleName, name, other)
			return
		}
	}
	r.warnf(at, "%s has no option `%s` in Lustre 2.15 or 2.17, so it is ignored", moduleName, name)
}

func (r *reader) readOption(m module, option string, value Word, omniPath bool) {
	switch name := m.settings[option]; {
	case slices.Contains(m.idle, option), slices.Contains(m.missed, option) && value.Text == "0":
		r.noEffect(value.At, option)
	case slices.Contains(m.missed, option):
		r.warnf(value.At, "lnetd does not implement `%s`: check that the site does not rely on it", option)
	case slices.Contains(m.texts, option):
		if earlier, given := r.options[option]; given && earlier.Text != value.Text {
			r.warnf(value.At, "`%s` is set again, which replaces its value at %v: join the two in one", option, earlier.At)
		}
		r.options[option] = value
	case option == "forwarding" && value.Text == "": // its default
	case option == "alive_router_check_interval" && value.Text == "0":
		r.warnf(value.At, "lnetd always checks its gateways, so alive_router_check_interval=0 is ignored")
	case m.driver == 0 && name != "peer_buffer_credits", slices.Contains(startKnobs.names(), name):
		r.readNodeOption(option, name, value)
	default:
		for _, driver := range drivers {
			if m.driver != 0 && m.driver != driver {
				continue
			}
			if s, ok := readSetting(r, interfaceKnobs(driver), name, option, value); ok {
				r.Drivers = append(r.Drivers, DriverSetting{s, driver, omniPath})
			}
		}
	}
}

func (r *reader) readNodeOption(option, name string, value Word) {
	s, ok := readSetting(r, nodeKnobs, name, option, value)
	if !ok {
		return
	}
	if option == "lnet_peer_discovery_disabled" {
		s.Value = 1 - s.Value
	}
	if option == "forwarding" && value.Text != "enabled" && value.Text != "disabled" {
		r.warnf(value.At, "write forwarding=enabled or forwarding=disabled: stock Lustre refuses %q", value.Text)
	}
	r.nodeOptions[name] = s
	r.Settings = append(r.Settings, s)
}

// addDefaultPort follows Lustre 2.17, which dials its bulk connections at 988 if the options set only accept_port.
func (r *reader) addDefaultPort() {
	port, hasPort := r.nodeOptions["accept_port"]
	_, hasBulkPort := r.nodeOptions["accept_port_bulk"]
	if hasPort && port.Value != tcp.DefaultPort && !hasBulkPort {
		r.Settings = append(r.Settings, Setting{At: port.At, Name: "accept_default_port", Value: 1})
	}
}

type option struct {
	at          Position
	name, value string
}

// Quotes may enclose a whole option, or its value.
var optionSyntax = regexp.MustCompile(`^(?:'([\w-]+)=([^']*)'|"([\w-]+)=([^"]*)"|([\w-]+)(\s+=\s*|=)("[^"]*"|'[^']*'|[^\s"']*))(?:\s+|$)`)

func (r *reader) splitOptions(text logicalLine) (options []option) {
	for rest := text.Text; rest != ""; {
		at := text.positionOf(rest)
		if len(options) > maxFindings {
			r.errorf(at, "the line has more than %d options, and no module has so many", maxFindings)
			return nil
		}
		if rest[0] == '#' {
			if strings.Contains(rest, "=") {
				r.warnf(at, "modprobe has no comments at the end of a line, so the kernel would take the options in this one: move it to its own line")
			}
			break
		}
		parts := optionSyntax.FindStringSubmatch(rest)
		if parts == nil {
			r.errorf(at, `cannot read %q: write NAME=VALUE, with double quotes on both sides of a value that has spaces`, rest)
			return nil
		}
		o := option{at, parts[1] + parts[3] + parts[5], parts[2] + parts[4] + parts[7]}
		if len(parts[6]) > 1 {
			r.warnf(at, "remove the spaces around `=`: the kernel does not read `%s` with them", o.name)
		}
		if parts[1] != "" || strings.HasPrefix(o.value, "'") {
			r.warnf(at, "write %s=\"...\": the kernel takes single quotes for text", o.name)
		}
		o.value = strings.TrimSpace(strings.Trim(o.value, `"'`))
		options = append(options, o)
		rest = rest[len(parts[0]):]
	}
	return options
}

// readTextOptions runs after the last file, which may replace a value.
func (r *reader) readTextOptions() {
	networks, ip2nets := r.options["networks"], r.options["ip2nets"]
	switch {
	case networks.Text != "" && ip2nets.Text != "":
		r.errorf(ip2nets.At, "both ip2nets and networks (%v) are set, which Lustre refuses: keep one", networks.At)
	case networks.Text != "":
		r.Interfaces = append(r.readNetworks(networks), r.Interfaces...) // a kernel has these first, so they give the primary NID
	case ip2nets.Text != "":
		r.readIP2Nets(ip2nets)
	}
	r.readRoutesOption(r.options["routes"])
	r.Accept, r.DefaultIB = cmp.Or(r.Accept, r.options["accept"]), r.options["ipif_name"].Text
}
