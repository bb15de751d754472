package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/hostlist"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/nid"
)

const targetHelp = `A TARGET is a NID (192.0.2.1@o2ib), a NID range (192.0.2.[1-8]@tcp), a host name or
host list with or without @net (node[001-128],-node007@o2ib), a file of targets
(^FILE, with or without @net), or a mount string (a@o2ib,b@o2ib:c@o2ib:/fs).`

const parallelLookups = 32

var brackets = regexp.MustCompile(`\[[^\]]*\]?|\]`)

// target is a NID to contact, or a name that could not be made one.
type target struct {
	name string
	net  nid.Net
	nid  nid.NID // of a host name, only once it is resolved
	err  error
}

// targetList gathers what the arguments name, before any host is looked up.
type targetList struct{ named, excluded []target }

func listTargets(args []string) ([]target, error) {
	var list targetList
	for _, arg := range args {
		var err error
		if strings.HasPrefix(arg, "^") || strings.HasPrefix(arg, "/") || strings.HasPrefix(arg, "./") || strings.HasPrefix(arg, "../") {
			err = list.addFile(strings.TrimPrefix(arg, "^")) // pdsh's way, and Slurm's
		} else {
			err = list.add(arg, "tcp")
		}
		if err != nil {
			return nil, usageError{err}
		}
	}
	excluded := map[string]bool{}
	for _, t := range list.excluded {
		excluded[t.name] = true
	}
	targets := slices.DeleteFunc(list.named, func(t target) bool { return excluded[t.name] })
	if len(targets) == 0 && len(args) > 0 {
		return nil, usagef("no target is left once those after a '-' are taken out")
	}
	return targets, nil
}

// addFile reads lines of targets, with comments after a '#'. A net after the path is for hosts that have none.
func (l *targetList) addFile(path string) error {
	netName := "tcp"
	if at := strings.LastIndex(path, "@"); at >= 0 {
		if _, err := nid.ParseNet(path[at+1:]); err == nil {
			path, netName = path[:at], path[at+1:]
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("cannot read the list of targets: %w", err)
	}
	empty := true
	for i, line := range strings.Split(string(text), "\n") {
		if line, _, _ = strings.Cut(line, "#"); strings.TrimSpace(line) == "" {
			continue
		}
		if err := l.add(strings.TrimSpace(line), netName); err != nil {
			return fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		empty = false
	}
	if empty {
		return fmt.Errorf("the file %s names no target", path)
	}
	return nil
}

func (l *targetList) add(text, hostNet string) error {
	words := naming.Split(text)
	if len(words) == 0 {
		return fmt.Errorf("bad NID %q: write one like 192.0.2.1@tcp", text)
	}
	// In "$SLURM_JOB_NODELIST@o2ib" the net is for every host. In a mount string each has its own.
	if _, last, found := strings.Cut(words[len(words)-1], "@"); found && strings.Count(text, "@") == 1 && !strings.Contains(text, ":") {
		hostNet = last
	}
	for _, word := range words {
		into := &l.named
		if rest, isExcluded := strings.CutPrefix(word, "-"); isExcluded {
			word, into = rest, &l.excluded
		}
		targets, err := expandWord(word, hostNet)
		if err != nil {
			return err
		}
		if *into = append(*into, targets...); len(*into) > nid.MaxExpansion {
			return fmt.Errorf("more than %d targets: narrow the ranges", nid.MaxExpansion)
		}
	}
	return nil
}

// expandWord reads a NID range, or else a host list.
func expandWord(word, hostNet string) (targets []target, err error) {
	nids, nidErr := expandRanges(word)
	for _, n := range nids {
		targets = append(targets, target{name: n.String(), net: n.Net(), nid: n})
	}
	pattern, netName, hasNet := strings.Cut(word, "@")
	if nidErr == nil || !naming.IsHostName(brackets.ReplaceAllString(pattern, "0")) {
		return targets, nidErr
	}
	if !hasNet {
		netName = hostNet
	}
	network, err := nid.ParseNet(netName)
	if err != nil {
		return nil, fmt.Errorf("bad target %q: %w", word, err)
	}
	names, err := hostlist.Expand(pattern, nid.MaxExpansion)
	for _, name := range names {
		targets = append(targets, target{name: name, net: network})
	}
	return targets, err
}

// parseTargets fails only on bad syntax. A name that does not resolve is one failed target among the others.
func (a *app) parseTargets(ctx context.Context, args []string) ([]target, error) {
	targets, err := listTargets(args)
	if err != nil {
		return nil, err
	}
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	for i, t := range targets {
		if !t.nid.IsValid() {
			lookups.Go(func() error {
				targets[i] = a.resolve(ctx, t.name, t.net)
				return nil
			})
		}
	}
	return targets, lookups.Wait()
}

func (a *app) resolve(ctx context.Context, name string, network nid.Net) target {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	n, err := naming.Target{Host: name, Net: network}.Resolve(ctx)
	if err != nil {
		return target{name: name, net: network, err: fmt.Errorf("%q is neither a NID nor a host that can be resolved; write a NID like 192.0.2.1@%v", name, network)}
	}
	return target{name: n.String(), net: network, nid: n}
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
		if i := lnet.InterfaceOf(source); source != nid.Loopback() && !slices.Contains(interfaces, i) {
			interfaces = append(interfaces, i)
		}
	}
	config := f.config(interfaces...)
	config.Transient = true
	return config
}
