package kernel

// Whether the running kernel could load Lustre at all.

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Modules is what is installed for the running kernel.
type Modules struct {
	// Release is the kernel's, as 'uname -r' gives it.
	Release string
	// Seen is false where the modules are out of sight, as in a container.
	Seen bool
	// Loaded says that the lustre module is loaded, and Version gives its release.
	Loaded  bool
	Version string
	// Paths has the file of each of lustre, lnet, ko2iblnd and the RDMA stack's modules that is installed.
	Paths map[string]string
	// Elsewhere lists the other kernels that have Lustre.
	Elsewhere []string
	// Mismatch says why ko2iblnd would not load beside the RDMA stack that is installed, and is empty if nothing shows that.
	Mismatch string
}

var moduleLine = regexp.MustCompile(`(?m)^(?:\S*/)?(lustre|lnet|ko2iblnd|ib_core|rdma_cm)\.ko(?:\.\w+)?:`)

// Modules reads what depmod has found.
func (h Host) Modules() Modules {
	m := Modules{Release: h.text("proc/sys/kernel/osrelease"), Loaded: h.has("sys/module/lustre"), Version: h.text("sys/fs/lustre/version")}
	lists, _ := fs.Glob(h.Files, "lib/modules/*/modules.dep")
	for _, list := range lists {
		paths := map[string]string{}
		for _, match := range moduleLine.FindAllStringSubmatch(h.text(list), -1) {
			paths[match[1]] = path.Join("/", path.Dir(list), strings.TrimSuffix(match[0], ":"))
		}
		if release := path.Base(path.Dir(list)); release == m.Release {
			m.Seen, m.Paths = true, paths
		} else if paths["lustre"] != "" {
			m.Elsewhere = append(m.Elsewhere, release)
		}
	}
	m.Mismatch = h.mismatch(m)
	return m
}

// HasLustre reports whether a mount would find its modules.
func (m Modules) HasLustre() bool { return m.Loaded || m.Paths["lustre"] != "" }

// AreMissing is false where the modules may only be out of sight.
func (m Modules) AreMissing() bool { return !m.HasLustre() && (m.Seen || len(m.Elsewhere) > 0) }

// Lack says in a sentence that the modules are missing.
func (m Modules) Lack() string {
	text := "the running kernel, " + m.Release + ", has no Lustre modules"
	if len(m.Elsewhere) > 0 {
		text += "; they are installed for " + strings.Join(m.Elsewhere, ", ")
	}
	return text
}

func (h Host) mismatch(m Modules) string {
	if m.Paths["ko2iblnd"] == "" || h.has("sys/module/ko2iblnd") || h.Symbols == nil {
		return ""
	}
	needed := h.Symbols(m.Paths["ko2iblnd"], false)
	for _, module := range []string{"ib_core", "rdma_cm"} {
		if m.Paths[module] == "" {
			continue
		}
		offered := h.Symbols(m.Paths[module], true)
		for _, name := range slices.Sorted(maps.Keys(offered)) {
			if version, isUsed := needed[name]; isUsed && version != offered[name] {
				return fmt.Sprintf("ko2iblnd was built for another OFED than %s: they disagree about the version of %s", m.Paths[module], name)
			}
		}
	}
	return ""
}

// moduleSymbols asks modprobe, which reads each kind of compressed module. With these options it loads nothing.
func moduleSymbols(file string, exported bool) map[string]string {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	option := "--show-modversions"
	if exported {
		option = "--show-exports"
	}
	out, _ := exec.CommandContext(ctx, "/sbin/modprobe", option, file).Output()
	versions := map[string]string{}
	for line := range strings.Lines(string(out)) {
		if words := strings.Fields(line); len(words) == 2 {
			versions[words[1]] = words[0]
		}
	}
	return versions
}

// MountsWithTargetsOffNet reports whether a release, such as 2.15.8, mounts although it has no net for a target's first server.
func MountsWithTargetsOffNet(version string) bool {
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // an unknown release counts as an old one
	return major > 2 || minor >= 17
}
