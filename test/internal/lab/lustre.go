package lab

import (
	"context"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	lustreModules = []string{"libcfs.ko", "lnet.ko", "ksocklnd.ko", "ko2iblnd.ko", "lnet_selftest.ko"}
	lustreTools   = []string{"lnetctl", "lst"}
)

// Lustre is a folder of stock modules and tools, built for the guests' kernel.
type Lustre struct {
	Name      string
	files     map[string]string
	libraries []string
}

// FindLustres reads $LNETD_LUSTRE_DIR, a list of folders separated by colons. The files may be at any depth.
func FindLustres() (found []*Lustre, err error) {
	for _, dir := range filepath.SplitList(os.Getenv("LNETD_LUSTRE_DIR")) {
		dir, err := filepath.Abs(dir)
		if err != nil {
			return nil, err
		}
		l := &Lustre{Name: filepath.Base(dir), files: map[string]string{}}
		required := slices.Concat(lustreModules, lustreTools)
		wanted := slices.Concat(required, fileSystemFiles)
		if err := filepath.WalkDir(dir+"/", func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			switch {
			case strings.HasPrefix(entry.Name(), "liblnetconfig.so"), strings.HasPrefix(entry.Name(), "liblustreapi.so"):
				l.libraries = append(l.libraries, filepath.Dir(path))
			case slices.Contains(wanted, entry.Name()) && isELF(path): // and not a wrapper script
				l.files[entry.Name()] = path
			}
			return nil
		}); err != nil {
			return nil, fmt.Errorf("LNETD_LUSTRE_DIR: %w", err)
		}
		for _, name := range required {
			if l.files[name] == "" {
				return nil, fmt.Errorf("LNETD_LUSTRE_DIR: %s has no %s", dir, name)
			}
		}
		found = append(found, l)
	}
	return found, nil
}

func isELF(path string) bool {
	file, err := elf.Open(path)
	return err == nil && file.Close() == nil
}

// install returns a command line that puts a tool on a guest's path.
func (l *Lustre) install(tool string) string {
	return fmt.Sprintf(`printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' >/usr/sbin/%s; chmod +x /usr/sbin/%[3]s`,
		strings.Join(slices.Compact(l.libraries), ":"), l.files[tool], tool)
}

// Load starts the kernel's LNet with no network, and puts lnetctl and lst on the
// guest's path. Options holds module parameters by module name, such as "ko2iblnd".
func (l *Lustre) Load(ctx context.Context, g *Guest, options map[string]string) error {
	// 2.15 runs ksocklnd-config to set up IP routing, which the lab does not want.
	script := []string{"set -e", "modprobe -a sunrpc rdma_cm", "ln -sf /bin/true /usr/sbin/ksocklnd-config"}
	for _, tool := range lustreTools {
		script = append(script, l.install(tool))
	}
	for _, module := range lustreModules[:4] {
		script = append(script, "insmod "+l.files[module]+" "+options[strings.TrimSuffix(module, ".ko")])
	}
	_, err := g.Output(ctx, strings.Join(append(script, "lnetctl lnet configure"), "\n"))
	return err
}

// LoadRouter starts the kernel's LNet as a router between o2ib on the first rail and tcp on the second.
func (l *Lustre) LoadRouter(ctx context.Context, g *Guest) error {
	if err := l.Load(ctx, g, map[string]string{"lnet": "large_router_buffers=256"}); err != nil {
		return err
	}
	// 2.17 waits out a router check before it says that it routes, so the check's interval is made short for a moment.
	_, err := g.Output(ctx, `set -e; lnetctl net add --net o2ib --if eth0; lnetctl net add --net tcp --if eth1
		cd /sys/module/lnet/parameters; echo 1 >alive_router_check_interval; echo 1 >router_ping_timeout
		lnetctl set routing 1; until lnetctl routing show | grep 'enable: 1'; do sleep 0.5; done
		echo 60 >alive_router_check_interval; echo 50 >router_ping_timeout`)
	return err
}

// LoadSelftest adds the selftest module.
func (l *Lustre) LoadSelftest(ctx context.Context, g *Guest, options ...string) error {
	_, err := g.Output(ctx, "insmod "+l.files["lnet_selftest.ko"]+" "+strings.Join(options, " "))
	return err
}

// Unload removes the modules that are loaded.
func (l *Lustre) Unload(ctx context.Context, g *Guest) error {
	_, err := g.Output(ctx, `set -e; [ -d /sys/module/lnet ] || exit 0
		[ ! -d /sys/module/lnet_selftest ] || rmmod lnet_selftest
		lnetctl lnet unconfigure; rmmod ko2iblnd ksocklnd lnet libcfs`)
	return err
}
