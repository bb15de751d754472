package cli

import (
	"path/filepath"
	"slices"
	"strings"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

// describedNode reads the files of --config. If they name no net, a source gives the interface.
func (a *app) describedNode(paths []string, source nid.NID) (*lnet.Config, error) {
	document, found := config.ReadFiles(paths, a.In)
	var state config.State
	if source.IsValid() && !document.NamesNets() {
		state.Node.Interfaces = []lnet.Interface{lnet.InterfaceOf(source)}
	}
	host, _ := config.ThisHost() // without addresses, each interface is reported as missing
	found = state.Apply(config.Change{Verb: config.Add, Document: document, Reading: found, Fresh: !source.IsValid(), Fragment: true}, host)
	found.Notes = nil // they are about what a daemon would do
	return &state.Node, a.Conclude(found, nil)
}

// withMounts puts a file system's source in the place of its mount point. With no argument, it lists all that are mounted or in fstab.
func withMounts(h kernel.Host, args []string) ([]string, error) {
	mounts := h.Mounts()
	if len(args) == 0 {
		for _, atOnePoint := range report.GroupBy(mounts, func(m kernel.Mount) string { return m.Point }) {
			if source := atOnePoint[0].Source; !slices.Contains(args, source) {
				args = append(args, source)
			}
		}
		if len(args) == 0 {
			return nil, cmdline.Usagef("no Lustre file system is mounted or in fstab: name a target")
		}
		return args, nil
	}
	args = slices.Clone(args)
	for i, arg := range args {
		if arg != "." && !strings.HasPrefix(arg, "/") && !strings.HasPrefix(arg, "./") && !strings.HasPrefix(arg, "../") {
			continue
		}
		path, _ := filepath.Abs(arg) // it is not looked at: that could hang on a file system in trouble
		if at := slices.IndexFunc(mounts, func(m kernel.Mount) bool { return m.Point == path }); at >= 0 {
			args[i] = mounts[at].Source
		}
	}
	return args, nil
}
