package cli

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/rdma"
)

type versionInfo struct {
	Version  string      `json:"version"`
	Commit   string      `json:"commit"`
	Modified bool        `json:"modified"` // the checkout differed from the commit
	Go       string      `json:"go"`
	Platform string      `json:"platform"`
	RDMA     rdmaSupport `json:"rdma"`
}

type rdmaSupport struct {
	BuiltIn  bool   `json:"built_in"`
	Loadable bool   `json:"loadable"`          // libibverbs can be loaded
	Problem  string `json:"problem,omitempty"` // why o2ib cannot start
}

func probeRDMA(builtIn bool) rdmaSupport {
	fabric, err := rdma.Open()
	if err == nil {
		err = fabric.Close()
	}
	if err == nil {
		return rdmaSupport{BuiltIn: true, Loadable: true}
	}
	problem := strings.TrimPrefix(err.Error(), rdma.ErrUnavailable.Error()+": ")
	// Open comes to the device only once it has loaded the library.
	return rdmaSupport{builtIn, strings.Contains(problem, "/dev/infiniband"), problem}
}

func (s rdmaSupport) String() string {
	switch {
	case !s.BuiltIn:
		return "not built in: " + s.Problem
	case !s.Loadable:
		return "built in, but not loadable: " + s.Problem
	case s.Problem != "":
		return "built in and loadable, but not usable: " + s.Problem
	}
	return "built in and loadable"
}

func readVersion(version string) versionInfo {
	settings := map[string]string{}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, s := range build.Settings {
			settings[s.Key] = s.Value
		}
	}
	return versionInfo{
		Version: version, Commit: cmp.Or(settings["vcs.revision"], "unknown"), Modified: settings["vcs.modified"] == "true",
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, RDMA: probeRDMA(settings["CGO_ENABLED"] == "1"),
	}
}

// Version returns release if it is set, or else the version that Go has taken from git.
func Version(release string) string {
	if build, ok := debug.ReadBuildInfo(); ok {
		release = cmp.Or(release, build.Main.Version)
	}
	return cmp.Or(release, "unknown")
}

func (a *app) versionCommand() *cobra.Command {
	return cmdline.Action("version", "Print the version, the commit, and whether RDMA is built in and loadable", func(context.Context) error {
		v := readVersion(a.version)
		commit := v.Commit
		if v.Modified {
			commit += ", modified"
		}
		cmdline.Present(a.App, fmt.Sprintf("version: %s\ncommit:  %s\ngo:      %s %s\nrdma:    %v\n", v.Version, commit, v.Go, v.Platform, v.RDMA), v)
		return nil
	})
}
