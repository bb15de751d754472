package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/nid"
)

const targetHelp = `A TARGET is a NID (192.0.2.1@o2ib), a NID range (192.0.2.[1-8]@tcp), a host name
with or without @net, or a mount string (a@o2ib,b@o2ib:c@o2ib:/fs).`

var (
	fileSystem = regexp.MustCompile(`:/(?:\D|\d+[^\d@]|$).*`) // but not the length of an IPv6 prefix
	listItem   = regexp.MustCompile(`(?:\[[^\]]*\]?|[^\s,@\[])+(?:@[^\s,:]*)?|@[^\s,:]*`)
	hostName   = regexp.MustCompile(`^(?:[\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)
)

// splitTarget cuts at commas and spaces outside brackets, and at colons outside IPv6 addresses.
func splitTarget(text string) (words []string) {
	if end := fileSystem.FindStringIndex(text); end != nil {
		text = text[:end[0]]
	}
	for _, at := range listItem.FindAllStringIndex(text, -1) {
		item := text[at[0]:at[1]]
		if at[0] > 0 && !strings.ContainsAny(text[at[0]-1:at[0]], ", \t\n") {
			item = strings.TrimPrefix(item, ":") // it follows a net
		}
		if strings.Contains(item, "::") || strings.Count(item, ":") == 7 {
			words = append(words, item)
		} else {
			words = append(words, strings.FieldsFunc(item, func(r rune) bool { return r == ':' })...)
		}
	}
	return words
}

// target is a NID to contact, or a name that could not be made one.
type target struct {
	name string
	nid  nid.NID
	err  error
}

// parseTargets fails only on bad syntax. A name that does not resolve is one failed target among the others.
func (a *app) parseTargets(ctx context.Context, args []string) (targets []target, err error) {
	for _, arg := range args {
		words := splitTarget(arg)
		if len(words) == 0 {
			return nil, usagef("bad NID %q: write one like 192.0.2.1@tcp", arg)
		}
		for _, word := range words {
			nids, err := expandRanges(word)
			name, netName, hasNet := strings.Cut(word, "@")
			if !hasNet {
				netName = "tcp"
			}
			network, netErr := nid.ParseNet(netName)
			if err != nil && netErr == nil && hostName.MatchString(name) {
				targets = append(targets, a.resolve(ctx, name, network))
				continue
			}
			if err != nil {
				return nil, err
			}
			for _, n := range nids {
				targets = append(targets, target{name: n.String(), nid: n})
			}
			if len(targets) > nid.MaxExpansion {
				return nil, usagef("more than %d targets: narrow the ranges", nid.MaxExpansion)
			}
		}
	}
	return targets, nil
}

func (a *app) resolve(ctx context.Context, name string, network nid.Net) target {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	family := "ip4"
	if network.Type == nid.TCP {
		family = "ip"
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, family, name)
	if err != nil || len(addrs) == 0 {
		return target{name: name, err: fmt.Errorf("%q is neither a NID nor a host that can be resolved; write a NID like 192.0.2.1@%v", name, network)}
	}
	// Lustre prefers IPv4 too.
	n := nid.FromAddr(slices.MinFunc(addrs, func(a, b netip.Addr) int { return cmp.Compare(a.Unmap().BitLen(), b.Unmap().BitLen()) }), network)
	return target{name: n.String(), nid: n}
}

// nidsOf is parseTargets for a command that needs all of them.
func (a *app) nidsOf(ctx context.Context, args []string) (nids []nid.NID, err error) {
	targets, err := a.parseTargets(ctx, args)
	for _, t := range targets {
		nids, err = append(nids, t.nid), errors.Join(err, t.err)
	}
	return nids, err
}

// clientFlags are the settings of a command that starts a node of its own when there is no daemon.
type clientFlags struct {
	nodeFlags
	source nid.NID
}

func (f *clientFlags) register(flags *pflag.FlagSet) {
	f.nodeFlags.register(flags)
	flags.TextVar(&f.source, "source", nid.NID{}, "the local `NID` to send from")
}

// sourceFor returns the NID that a node made for this call needs, to reach to.
func (f *clientFlags) sourceFor(to nid.NID) (nid.NID, error) {
	port := f.acceptPort
	switch to.Net().Type {
	case nid.Lo:
		return to, nil
	case nid.O2IB:
		port = f.service
	case nid.TCP:
	default:
		return nid.NID{}, fmt.Errorf("cannot reach %v: lnetd has drivers for tcp and o2ib only", to)
	}
	if f.source.IsValid() {
		if f.source.Net() != to.Net() {
			return nid.NID{}, fmt.Errorf("cannot reach %v from %v: choose a --source on %v", to, f.source, to.Net())
		}
		return f.source, nil
	}
	addr, err := host.SourceFor(to.Addr())
	source := nid.FromAddr(addr, to.Net())
	// Loopback has addresses to spare, so one that no other node has can be found.
	for tries := 0; err == nil && addr.Is4() && addr.IsLoopback() && tries < 250; tries++ {
		if use, _ := host.Holder(source, port); use != host.Held && source != to {
			break
		}
		addr = addr.Next()
		source = nid.FromAddr(addr, to.Net())
	}
	return source, err
}

func (f *clientFlags) transientConfig(sources ...nid.NID) lnet.Config {
	var interfaces []lnet.Interface
	for _, source := range sources {
		if i := interfaceOf(source); source != nid.Loopback() && !slices.Contains(interfaces, i) {
			interfaces = append(interfaces, i)
		}
	}
	config := f.config(interfaces...)
	config.Transient = true
	return config
}
