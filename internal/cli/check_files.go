package cli

import (
	"fmt"
	"io/fs"
	"regexp"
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

var lnetOptions = regexp.MustCompile(`(?m)^\s*options\s+lnet\s`)

// hostsFiles reads the files from which the kernel's LNet would be configured.
func hostsFiles(root fs.FS) (files []config.File) {
	paths, _ := fs.Glob(root, "etc/modprobe.d/*.conf")
	for _, path := range append(paths, "etc/lnet.conf", "etc/lnet_routes.conf") {
		content, err := fs.ReadFile(root, path)
		if err == nil && (!strings.Contains(path, "modprobe") || lnetOptions.Match(content)) {
			files = append(files, config.File{Name: "/" + path, Content: content})
		}
	}
	return files
}

// noteHostsFiles marks the results from a net that the kernel's LNet would not have.
func noteHostsFiles(root fs.FS, results []check.Result) {
	files := hostsFiles(root)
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
