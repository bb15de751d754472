package config

import (
	"regexp"
	"slices"
	"strings"
)

// lnet_routes.conf looks like YAML, but its ranges stand unquoted between braces.
var (
	routesLine  = regexp.MustCompile(`^([^\s:]+)\s*:\s*\{([^{}]*)\}\s*(?:#.*)?$`)
	routesField = regexp.MustCompile(`(?i)(?:^|[\s,])["']?([a-z_-]{3,})["']?\s*:`)
	routesPlain = regexp.MustCompile(`^\S+\s+\{\s+gateway:[^"']*\s\}`)
)

func (r *reader) readRoutesFile(text string) {
	for _, line := range r.logicalLines(text) {
		parts := routesLine.FindStringSubmatch(line.Text)
		if parts == nil {
			r.errorf(line.At, "this is not a route: write one a line, like tcp1: { gateway: 192.0.2.1@tcp, hop: 2, priority: 1 }")
			continue
		}
		if !routesPlain.MatchString(line.Text) {
			r.warnf(line.At, "lustre_routes_config skips or misreads this line: it needs `gateway` first, spaces around the braces, and no quotes")
		}
		net, ok := r.net(Word{line.At, parts[1]})
		fields := r.routesFields(Word{line.At, parts[2]})
		if fields["gateway"] == "" {
			r.errorf(line.At, "the route has no gateway: add one, like gateway: 192.0.2.1@tcp")
			continue
		}
		if fields["priority"] != "" && fields["hop"] == "" {
			fields["hop"] = "1" // as lustre_routes_config supplies it
		}
		route := RouteEntry{At: line.At, Net: net}
		for _, name := range []string{"hop", "priority"} {
			if text, given := fields[name]; given {
				s, valid := readSetting(r, routeKnobs, name, name, Word{line.At, text})
				route.Settings = append(route.Settings, s)
				ok = ok && valid
			}
		}
		for _, route.Gateway = range r.nids(Word{line.At, fields["gateway"]}) {
			if ok {
				r.Routes = append(r.Routes, route)
			}
		}
	}
}

func (r *reader) routesFields(body Word) map[string]string {
	fields := map[string]string{}
	// A group of an IPv6 address can look like a key.
	keys := slices.DeleteFunc(routesField.FindAllStringSubmatchIndex(body.Text, -1), func(key []int) bool {
		return strings.Trim(strings.ToLower(body.Text[key[2]:key[3]]), "abcdef") == ""
	})
	if len(keys) > 0 && strings.TrimSpace(body.Text[:keys[0][0]]) != "" {
		r.errorf(body.At, "%q has no key: write gateway, hop or priority before it", strings.TrimSpace(body.Text[:keys[0][0]]))
	}
	for i, key := range keys {
		end := len(body.Text)
		if i+1 < len(keys) {
			end = keys[i+1][0]
		}
		written := body.Text[key[2]:key[3]]
		name, known := spelling(written, []string{"gateway", "hop", "priority"})
		switch _, repeated := fields[name]; {
		case !known:
			r.errorf(body.At, "a route has no `%s`: it has gateway, hop and priority", written)
		case repeated:
			r.errorf(body.At, "`%s` is given twice: write each route on its own line", name)
		case name != written:
			r.warnf(body.At, "write `%s`: lustre_routes_config does not know `%s`", name, written)
		}
		fields[name] = strings.Trim(body.Text[key[1]:end], " \t,\"'")
	}
	return fields
}
