package cli

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// describedNode reads the files of --config. If they name no net, a source gives the interface.
func (a *app) describedNode(paths []string, source nid.NID) (*lnet.Config, error) {
	document, report := config.ReadFiles(paths, a.In)
	var state config.State
	if source.IsValid() && !document.NamesNets() {
		state.Node.Interfaces = []lnet.Interface{lnet.InterfaceOf(source)}
	}
	applied := applyHere(&state, document, report, !source.IsValid())
	applied.Notes = nil // they are about what a daemon would do
	return &state.Node, a.Conclude(applied, nil)
}

// applyHere gives a document its meaning on this host.
func applyHere(state *config.State, document *config.Document, report config.Report, isWhole bool) config.Report {
	if len(report.Errors) == 0 {
		host, _ := config.ThisHost() // without addresses, each interface is reported as missing
		report.Merge(state.Apply(config.Change{Verb: config.Add, Document: document, Fresh: isWhole, Fragment: true}, host))
	}
	return report
}

// noteHostsFiles marks the results from a net that the kernel's LNet would not have.
func noteHostsFiles(root fs.FS, results []check.Result) {
	files := config.KernelFiles(root)
	document, report := config.Read(config.NoLookup, files...)
	if !document.NamesNets() {
		return
	}
	var flags, nets []string
	for _, f := range files {
		flags = append(flags, "--config "+f.Name)
	}
	var state config.State
	report = applyHere(&state, document, report, true)
	for _, i := range state.Node.Interfaces {
		if !slices.Contains(nets, i.Net.String()) {
			nets = append(nets, i.Net.String())
		}
	}
	named := "name the nets " + strings.Join(nets, ", ")
	if len(report.Errors) > 0 {
		named = "have an error"
	}
	for i, r := range results {
		if net := r.Source.Net(); r.Source.IsValid() && net.Type != nid.Lo && !slices.Contains(nets, net.String()) {
			results[i].Notes = append(results[i].Notes, fmt.Sprintf("this was tested on %v, and this host's own files %s; add '%s' to test as they describe", net, named, strings.Join(flags, " ")))
		}
	}
}
