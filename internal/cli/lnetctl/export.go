package lnetctl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/control"
)

func (a *app) exportCommand() *cobra.Command {
	var backup bool
	cmd := &cobra.Command{Use: "export [--backup] [FILE]", Short: "Print the configuration in a form that import reads", Args: cobra.MaximumNArgs(1)}
	cmd.Flags().BoolVarP(&backup, "backup", "b", false, "leave out counters and state")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		d, err := a.describe(cmd.Context())
		if err != nil {
			return err
		}
		peers, err := cmdline.Ask(cmd.Context(), a.App, control.Peers, struct{}{})
		if err != nil {
			return err
		}
		// A user process on this host is a peer at the node's own NID, which no import takes.
		peers = slices.DeleteFunc(peers, func(p lnet.PeerInfo) bool {
			return slices.ContainsFunc(d.Interfaces, func(i lnet.InterfaceInfo) bool { return i.NID == p.Primary })
		})
		text, err := a.exportText(&d, peers, backup)
		if err != nil {
			return err
		}
		if len(args) > 0 && args[0] != "-" {
			return replaceFile(args[0], text)
		}
		a.Printf("%s", text)
		return nil
	}
	return cmd
}

func (a *app) exportText(d *control.Description, peers []lnet.PeerInfo, backup bool) (string, error) {
	if a.JSON {
		line, err := json.Marshal(struct {
			config.Summary
			Peers []lnet.PeerInfo `json:"peers"`
		}{d.Config, peers})
		return string(line) + "\n", err
	}
	if lost := d.Config.Unexported(); len(lost) > 0 {
		a.Notef("warning: the export lacks %s, since lnetctl refuses a file with such keys", strings.Join(lost, ", "))
	}
	level := levelState
	if backup {
		level = levelBackup
	}
	return a.layout().export(d, interfaceViews(&d.Config, d.Interfaces), peers, level), nil
}

func (l layout) export(d *control.Description, views []interfaceView, peers []lnet.PeerInfo, level int) string {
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
	// lnetctl 2.17.0 silently stops importing peers at one that a route has made, so those go last.
	onlyGateway := func(p lnet.PeerInfo) bool { return len(p.NIs) == 1 && p.NIs[0].Gateway }
	peers = append(slices.DeleteFunc(slices.Clone(peers), onlyGateway), slices.DeleteFunc(slices.Clone(peers), func(p lnet.PeerInfo) bool { return !onlyGateway(p) })...)
	middle := []string{peerLayout{l, s, level, level != levelBackup && l == layout217}.render(peers), routing}
	if l == layout215 {
		slices.Reverse(middle)
	}
	return l.nets(views, level) + l.routes(s.Routes, d.Routes, level) + middle[0] + middle[1] + l.global(s.Settings) + l.rules(ruleLines(s.Rules))
}

// replaceFile leaves the old content in place unless all of the new is written.
func replaceFile(path, text string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		if mode = info.Mode(); !mode.IsRegular() { // such as a pipe
			return os.WriteFile(path, []byte(text), mode)
		}
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot write %s: %w", path, err), os.Remove(file.Name()))
	}
	return nil
}

// Effective returns a backup with every NID, and in a comment the settings that only module options give.
func Effective(release cmdline.Layout, s *config.Summary, configured []lnet.PeerConfig) string {
	var (
		views []interfaceView
		peers []lnet.PeerInfo
	)
	for _, i := range s.Interfaces {
		views = append(views, interfaceView{InterfaceInfo: lnet.InterfaceInfo{NID: i.NID, Name: i.Name}, Tunables: i.Tunables, CPT: i.CPT, needsNID: true})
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
	return layout(release).export(&control.Description{Config: *s}, views, peers, levelBackup) + comment
}
