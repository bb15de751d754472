package cmdline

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
	"github.com/lnetd/lnetd/internal/base/plain"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/internal/naming/hostlist"
	"github.com/lnetd/lnetd/nid"
)

// TargetHelp explains the syntax of targets, for a command's help.
const TargetHelp = `A TARGET is a NID (192.0.2.1@o2ib), a NID range (192.0.2.[1-8]@tcp), a host name or
host list with or without @net (node[001-128],-node007@o2ib), a file of targets or MPI hosts
(^FILE, with or without @net), or a mount string (a@o2ib,b@o2ib:c@o2ib:/fs).`

const parallelLookups = 32

var (
	brackets     = regexp.MustCompile(`\[[^\]]*\]?|\]`)
	fileArgument = regexp.MustCompile(`^(?:\^|\.{0,2}/)`)
	// mpiSlots matches a line of a host file: Open MPI's "n1 slots=4 max_slots=8", or MPICH's "n1:4 ifhn=n1-ib".
	mpiSlots = regexp.MustCompile(`^([\w.-]+(?:@\w+)?)(?::\d+)?(?:\s+[\w-]+\s*=\s*\S+)*$`)
)

// Target is a NID to contact, or a name that could not be made one.
type Target struct {
	Name string // the NID as text, or else Host
	Net  nid.Net
	NID  nid.NID // of a host name, only once it is resolved
	Host string  // set if the target was given as a host name
	Err  error
	// Mount is set if the target is part of a mount string.
	Mount *Mount
}

// Named returns the target as the packages below the command line take it.
func (t Target) Named() naming.Target { return naming.Target{NID: t.NID, Host: t.Host, Net: t.Net} }

// Mount is one mount string. Its targets share one pointer to it.
type Mount struct{ FileSystem string }

// targetList gathers what the arguments name, before any host is looked up.
type targetList struct{ named, excluded []Target }

// ListTargets expands the arguments. It reads files of targets, but looks up no host.
func ListTargets(args []string) ([]Target, error) {
	var list targetList
	for _, arg := range args {
		var err error
		if path, netName, isFile := targetFile(arg); isFile {
			err = list.addFile(path, netName)
		} else {
			err = list.add(arg, "tcp")
		}
		if err != nil {
			return nil, usageError{err}
		}
	}
	excluded := map[string]bool{}
	for _, t := range list.excluded {
		excluded[t.Name] = true
	}
	targets := slices.DeleteFunc(list.named, func(t Target) bool { return excluded[t.Name] })
	if len(targets) == 0 && len(args) > 0 {
		return nil, Usagef("no target is left once those after a '-' are taken out")
	}
	return targets, nil
}

// targetFile reads an argument that names a file: ^FILE as in pdsh, or a path as in Slurm.
// A net after the path is for the hosts and addresses that have none.
func targetFile(arg string) (path, netName string, isFile bool) {
	path, netName = strings.TrimPrefix(arg, "^"), "tcp"
	if at := strings.LastIndex(path, "@"); at >= 0 {
		if _, err := nid.ParseNet(path[at+1:]); err == nil {
			path, netName = path[:at], path[at+1:]
		}
	}
	return path, netName, fileArgument.MatchString(arg)
}

// TargetFiles lists the files that the arguments name.
func TargetFiles(args []string) (paths []string) {
	for _, arg := range args {
		if path, _, isFile := targetFile(arg); isFile {
			paths = append(paths, path)
		}
	}
	return paths
}

// addFile reads lines of targets, with comments after a '#'.
func (l *targetList) addFile(path, netName string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("cannot read the list of targets: %w", err)
	}
	empty := true
	for i, line := range strings.Split(plain.Decode(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		line = mpiSlots.ReplaceAllString(strings.TrimSpace(line), "$1")
		if line == "" {
			continue
		}
		if err := l.add(line, netName); err != nil {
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
	words := naming.Split(strings.ReplaceAll(text, "!", ",-")) // ClusterShell's difference
	if len(words) == 0 {
		return fmt.Errorf("bad NID %q: write one like 192.0.2.1@tcp", text)
	}
	// In "$SLURM_JOB_NODELIST@o2ib" the net is for every host. In a mount string each has its own.
	named := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word[0] == '-' && !strings.Contains(word, "@") })
	if len(named) > 0 && strings.Count(text, "@") == 1 && !strings.Contains(text, ":") {
		if _, last, found := strings.Cut(named[len(named)-1], "@"); found {
			hostNet = last
		}
	}
	var mount *Mount
	if name := naming.FileSystem(text); name != "" {
		mount = &Mount{name}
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
		for _, t := range targets {
			t.Mount = mount
			*into = append(*into, t)
		}
		if len(*into) > nid.MaxExpansion {
			return fmt.Errorf("more than %d targets: narrow the ranges", nid.MaxExpansion)
		}
	}
	return nil
}

// expandWord reads a NID range, or else a host list.
func expandWord(word, hostNet string) (targets []Target, err error) {
	pattern, netName, hasNet := strings.Cut(word, "@")
	if !hasNet {
		netName = hostNet
	}
	if !hasNet && hostNet != "tcp" {
		word += "@" + hostNet
	}
	nids, nidErr := ExpandRanges(word)
	for _, n := range nids {
		targets = append(targets, Target{Name: n.String(), Net: n.Net(), NID: n})
	}
	if nidErr == nil || !naming.IsHostName(brackets.ReplaceAllString(pattern, "0")) {
		return targets, nidErr
	}
	network, err := nid.ParseNet(netName)
	if err != nil {
		return nil, fmt.Errorf("bad target %q: %w", word, err)
	}
	names, err := hostlist.Expand(pattern, nid.MaxExpansion)
	for _, name := range names {
		targets = append(targets, Target{Name: name, Net: network, Host: name})
	}
	return targets, err
}

// ParseTargets fails only on bad syntax. A name that does not resolve is one failed target among the others.
func (a *App) ParseTargets(ctx context.Context, args []string) ([]Target, error) {
	targets, err := ListTargets(args)
	if err != nil {
		return nil, err
	}
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	for i, t := range targets {
		if !t.NID.IsValid() {
			lookups.Go(func() error {
				targets[i] = a.resolve(ctx, t)
				return nil
			})
		}
	}
	return targets, lookups.Wait()
}

func (a *App) resolve(ctx context.Context, t Target) Target {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	n, err := t.Named().Resolve(ctx)
	if err != nil {
		t.Err = fmt.Errorf("%q is neither a NID nor a host that can be resolved; write a NID like 192.0.2.1@%v", t.Host, t.Net)
		return t
	}
	return Target{Name: n.String(), Net: t.Net, NID: n, Host: t.Host}
}

// NIDsOf is ParseTargets for a command that needs all of them.
func (a *App) NIDsOf(ctx context.Context, args []string) ([]nid.NID, error) {
	return a.NamedNIDsOf(ctx, args, map[nid.NID]string{})
}

// NamedNIDsOf is [App.NIDsOf] that also records in hosts the name from which each NID was resolved.
func (a *App) NamedNIDsOf(ctx context.Context, args []string, hosts map[nid.NID]string) (nids []nid.NID, err error) {
	targets, err := a.ParseTargets(ctx, args)
	for _, t := range targets {
		nids = append(nids, t.NID)
		hosts[t.NID] = t.Host
		err = errors.Join(err, t.Err)
	}
	return nids, err
}

// ResolveRanges is [ExpandRanges] that also takes host names, with or without a net.
func (a *App) ResolveRanges(ctx context.Context, texts ...string) ([]nid.NID, error) {
	nids, err := ExpandRanges(texts...)
	if err == nil {
		return nids, nil
	}
	if _, namingErr := naming.Parse(texts...); namingErr != nil {
		return nil, err
	}
	if nids, err = a.NIDsOf(ctx, texts); err != nil {
		return nil, usageError{err}
	}
	return nids, nil
}

// ClientFlags are the settings of a command that starts a node of its own when there is no daemon.
type ClientFlags struct {
	NodeFlags
	Source nid.NID
}

// Register declares the flags.
func (f *ClientFlags) Register(flags *pflag.FlagSet) {
	f.NodeFlags.Register(flags)
	flags.TextVar(&f.Source, "source", nid.NID{}, "the local `NID` to send from")
}

// SourceFor returns the NID that a node made for this call needs, to reach to.
func (f *ClientFlags) SourceFor(to nid.NID) (nid.NID, error) {
	port := f.AcceptPort
	switch to.Net().Type {
	case nid.Lo:
		return to, nil
	case nid.O2IB:
		port = f.Service
	case nid.TCP:
	default:
		return nid.NID{}, fmt.Errorf("cannot reach %v: lnetd has drivers for tcp and o2ib only", to)
	}
	if f.Source.IsValid() {
		if f.Source.Net() != to.Net() {
			return nid.NID{}, fmt.Errorf("cannot reach %v from %v: choose a --source on %v", to, f.Source, to.Net())
		}
		return f.Source, nil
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

// TransientConfig describes a node that has these NIDs and lives for one command. Unless it is given a traffic class, it takes the kernel LNet's.
func (f *ClientFlags) TransientConfig(sources ...nid.NID) lnet.Config {
	config := lnet.Config{AcceptPort: f.AcceptPort, Service: f.Service, Transient: true}
	has := map[nid.NID]bool{nid.Loopback(): true} // every node has 0@lo
	for _, source := range sources {
		if has[source] {
			continue
		}
		has[source] = true
		i := f.Template
		i.Net, i.Addr = source.Net(), source.Addr()
		i.TOS, _ = host.TOS(i.TOS, i.Net.Type)
		config.Interfaces = append(config.Interfaces, i)
	}
	return config
}
