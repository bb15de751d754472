package lnetctl

import (
	"bufio"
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
		level, path := levelState, "-"
		if backup {
			level = levelBackup
		}
		if len(args) > 0 {
			path = args[0]
		}
		return a.export(cmd.Context(), level, path)
	}
	return cmd
}

// printer passes a text to emit, part by part.
type printer func(emit func(string)) error

// export opens the file only once the daemon has answered. The path "-" is standard output.
func (a *app) export(ctx context.Context, level int, path string) error {
	d, err := a.describe(ctx)
	if err != nil {
		return err
	}
	primaries, err := a.primaries(ctx)
	if err != nil {
		return err
	}
	noPeers := len(primaries) == 0
	// A user process on this host is a peer at the node's own NID, which no import takes.
	primaries = slices.DeleteFunc(primaries, func(id nid.NID) bool {
		return slices.ContainsFunc(d.Interfaces, func(i lnet.InterfaceInfo) bool { return i.NID == id })
	})
	eachPage := a.peersWith(ctx, primaries)
	write := func(emit func(string)) error {
		if a.JSON {
			return exportJSON(emit, &d.Config, eachPage, noPeers)
		}
		return a.layout().export(emit, &d, interfaceViews(&d.Config, d.Interfaces), eachPage, level)
	}
	if path == "-" {
		return write(a.emit)
	}
	return replaceFile(path, write)
}

// exportJSON prints one line: the summary's fields, and then "peers", which is null if the node has none.
func exportJSON(emit func(string), s *config.Summary, eachPage peerWalk, noPeers bool) error {
	summary, _ := json.Marshal(s) // what the daemon has sent as JSON always encodes
	emit(strings.TrimSuffix(string(summary), "}") + `,"peers":`)
	if noPeers {
		emit("null}\n")
		return nil
	}
	emit("[")
	separator := ""
	err := eachPage(func(page []lnet.PeerInfo) {
		var text strings.Builder
		for _, p := range page {
			encoded, _ := json.Marshal(p)
			text.WriteString(separator + string(encoded))
			separator = ","
		}
		emit(text.String())
	})
	if err != nil {
		return err
	}
	emit("]}\n")
	return nil
}

func (l layout) export(emit func(string), d *control.Description, views []interfaceView, eachPage peerWalk, level int) error {
	for i := range views {
		views[i].exported = true
	}
	s, routing := &d.Config, ""
	buffers := bufferCounts(s.Settings)
	switch {
	case s.Settings["routing"] != 0 && level != levelBackup:
		routing = routerPools(d) + buffers
	case s.Settings["routing"] != 0:
		routing = classic.render(mapping("routing", scalar("enable", 1))) + buffers
	case buffers != bufferCounts(config.Defaults()):
		routing = buffers
	}
	routingFirst := l == layout215
	emit(l.nets(views, level))
	emit(l.routes(s.Routes, d.Routes, level, true))
	if routingFirst {
		emit(routing)
	}
	if err := l.exportPeers(emit, s, eachPage, level); err != nil {
		return err
	}
	if !routingFirst {
		emit(routing)
	}
	emit(l.global(s.Settings, l.privateGlobals(s)...))
	emit(l.rules(ruleLines(s.Rules)))
	return nil
}

// exportPeers puts last the peers that a route has made, since lnetctl 2.17.0 silently stops importing peers at one.
func (l layout) exportPeers(emit func(string), s *config.Summary, eachPage peerWalk, level int) error {
	withState := level != levelBackup && l == layout217
	section := newPeerLayout(l, s, level, withState)
	var gateways []lnet.PeerInfo
	err := eachPage(func(page []lnet.PeerInfo) {
		var others []lnet.PeerInfo
		for _, p := range page {
			if len(p.NIs) == 1 && p.NIs[0].Gateway {
				gateways = append(gateways, p)
			} else {
				others = append(others, p)
			}
		}
		emit(section.next(others))
	})
	if err != nil {
		return err
	}
	emit(section.next(gateways))
	return nil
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
	var views []interfaceView
	for _, i := range s.Interfaces {
		views = append(views, interfaceView{InterfaceInfo: lnet.InterfaceInfo{NID: i.NID, Name: i.Name}, Tunables: i.Tunables, CPT: i.CPT, needsNID: true})
	}
	eachPage := func(visit func([]lnet.PeerInfo)) error {
		for _, p := range configured {
			info := lnet.PeerInfo{Primary: p.Primary, MultiRail: !p.NonMultiRail}
			for _, id := range p.NIDs() {
				info.NIs = append(info.NIs, lnet.PeerNIInfo{NID: id})
			}
			visit([]lnet.PeerInfo{info})
		}
		return nil
	}
	others := mapping("other settings", append([]entry{scalar("accept", s.Accept)}, valuesOf(s.Settings, config.OtherSettings()...)...)...)
	comment := "# " + strings.ReplaceAll(strings.TrimSpace(classic.render(others)), "\n", "\n# ") + "\n"
	var text strings.Builder
	emit := func(part string) { text.WriteString(part) }
	_ = layout(release).export(emit, &control.Description{Config: *s}, views, eachPage, levelBackup) // only eachPage could fail
	return text.String() + comment
}
