package lnetctl

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/nid"
)

func (a *app) exportCommand() *cobra.Command {
	var backup bool
	cmd := &cobra.Command{Use: "export [--backup] [FILE]", Short: "Print the configuration in a form that import reads", Args: cobra.MaximumNArgs(1)}
	cmd.Flags().BoolVarP(&backup, "backup", "b", false, "leave out counters and state")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		write, err := a.prepareExport(cmd.Context(), backup)
		if err != nil {
			return err
		}
		if len(args) > 0 && args[0] != "-" {
			return replaceFile(args[0], write)
		}
		return write(a.emit)
	}
	return cmd
}

// printer passes a text to emit, part by part.
type printer func(emit func(string)) error

// prepareExport reads all but the peers, so that a file is opened only once the daemon has answered.
func (a *app) prepareExport(ctx context.Context, backup bool) (printer, error) {
	d, err := a.describe(ctx)
	if err != nil {
		return nil, err
	}
	primaries, err := a.primaries(ctx)
	if err != nil {
		return nil, err
	}
	noPeers := len(primaries) == 0
	// A user process on this host is a peer at the node's own NID, which no import takes.
	primaries = slices.DeleteFunc(primaries, func(id nid.NID) bool {
		return slices.ContainsFunc(d.Interfaces, func(i lnet.InterfaceInfo) bool { return i.NID == id })
	})
	pages := a.pages(ctx, primaries)
	if a.JSON {
		return func(emit func(string)) error { return exportJSON(emit, &d.Config, pages, noPeers) }, nil
	}
	level := levelState
	if backup {
		level = levelBackup
	}
	views := interfaceViews(&d.Config, d.Interfaces)
	return func(emit func(string)) error { return a.layout().export(emit, &d, views, pages, level) }, nil
}

// exportJSON prints one line: the summary's fields, and then "peers", which is null if the node has none.
func exportJSON(emit func(string), s *config.Summary, pages peerPages, noPeers bool) error {
	summary, err := json.Marshal(s)
	if err != nil {
		return err
	}
	emit(strings.TrimSuffix(string(summary), "}") + `,"peers":`)
	if noPeers {
		emit("null}\n")
		return nil
	}
	emit("[")
	separator := ""
	var encodeErr error
	err = pages(func(peers []lnet.PeerInfo) {
		for _, p := range peers {
			encoded, err := json.Marshal(p)
			encodeErr = cmp.Or(encodeErr, err)
			emit(separator + string(encoded))
			separator = ","
		}
	})
	if err != nil || encodeErr != nil {
		return errors.Join(err, encodeErr)
	}
	emit("]}\n")
	return nil
}

func (l layout) export(emit func(string), d *control.Description, views []interfaceView, pages peerPages, level int) error {
	for i := range views {
		views[i].exported = true
	}
	s, routing := &d.Config, ""
	defaults := new(config.State).Summary(config.Host{})
	switch {
	case s.Settings["routing"] != 0 && level != levelBackup:
		routing = routerPools(d) + bufferCounts(s)
	case s.Settings["routing"] != 0:
		routing = classic.render(mapping("routing", scalar("enable", 1))) + bufferCounts(s)
	case bufferCounts(s) != bufferCounts(&defaults):
		routing = bufferCounts(s)
	}
	routingFirst := l == layout215
	emit(l.nets(views, level))
	emit(l.routes(s.Routes, d.Routes, level))
	if routingFirst {
		emit(routing)
	}
	withState := level != levelBackup && l == layout217
	if err := newPeerLayout(l, s, level, withState).print(emit, gatewaysLast(pages)); err != nil {
		return err
	}
	if !routingFirst {
		emit(routing)
	}
	emit(l.global(s.Settings, l.privateGlobals(s)...))
	emit(l.rules(ruleLines(s.Rules)))
	return nil
}

// gatewaysLast holds back the peers that a route has made, since lnetctl 2.17.0 silently stops importing peers at one.
func gatewaysLast(pages peerPages) peerPages {
	return func(visit func([]lnet.PeerInfo)) error {
		var gateways []lnet.PeerInfo
		err := pages(func(peers []lnet.PeerInfo) {
			var others []lnet.PeerInfo
			for _, p := range peers {
				if len(p.NIs) == 1 && p.NIs[0].Gateway {
					gateways = append(gateways, p)
				} else {
					others = append(others, p)
				}
			}
			visit(others)
		})
		if err != nil {
			return err
		}
		return pagesOf(gateways)(visit)
	}
}

func pagesOf(peers []lnet.PeerInfo) peerPages {
	return func(visit func([]lnet.PeerInfo)) error {
		for page := range slices.Chunk(peers, control.PageSize) {
			visit(page)
		}
		return nil
	}
}

// replaceFile leaves the old content in place unless all of the new is written.
func replaceFile(path string, write printer) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode()
	}
	if !mode.IsRegular() { // such as a pipe
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(fill(file, write), file.Close())
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	if err = fill(file.File, write); err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot write %s: %w", path, err), file.Cleanup())
	}
	return nil
}

func fill(file *os.File, write printer) error {
	buffer := bufio.NewWriter(file)
	err := write(func(text string) { _, _ = buffer.WriteString(text) }) // Flush returns the first failure
	return errors.Join(err, buffer.Flush())
}

// Effective returns a backup with every NID, and in a comment the settings that only module options give.
func Effective(release cmdline.Layout, s *config.Summary, configured []lnet.PeerConfig) string {
	var (
		views []interfaceView
		peers []lnet.PeerInfo
	)
	for _, i := range s.Interfaces {
		view := interfaceViews(s, []lnet.InterfaceInfo{{NID: i.NID, Name: i.Name}})[0]
		view.needsNID = true
		views = append(views, view)
	}
	for _, p := range configured {
		info := lnet.PeerInfo{Primary: p.Primary, MultiRail: !p.NonMultiRail}
		for _, id := range p.NIDs() {
			info.NIs = append(info.NIs, lnet.PeerNIInfo{NID: id})
		}
		peers = append(peers, info)
	}
	others := mapping("other settings", append([]entry{scalar("accept", s.Accept)}, valuesOf(s.Settings, config.OtherSettings()...)...)...)
	comment := "# " + strings.ReplaceAll(strings.TrimSpace(classic.render(others)), "\n", "\n# ") + "\n"
	var text strings.Builder
	emit := func(part string) { text.WriteString(part) }
	_ = layout(release).export(emit, &control.Description{Config: *s}, views, pagesOf(peers), levelBackup) // pages in memory cannot fail
	return text.String() + comment
}
