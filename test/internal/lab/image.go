package lab

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"
)

//go:embed init.sh
var initScript []byte

//go:embed network.sh
var networkScript []byte

var bootModules = []string{"virtio_pci", "virtio_net", "virtio_console", "9pnet_virtio", "9p", "overlay"}

// ErrUnavailable is wrapped by the reasons why a machine cannot run the lab.
var ErrUnavailable = errors.New("the lab cannot run here")

func command(ctx context.Context, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, stderr.String())
	}
	return string(out), nil
}

func lookPath(tool string) (string, error) {
	if path, err := exec.LookPath(tool); err == nil {
		return path, nil
	}
	return exec.LookPath(filepath.Join("/usr/sbin", tool)) // not on an ordinary user's path
}

func checkHost() error {
	if runtime.GOARCH != "amd64" {
		return fmt.Errorf("%w: its guests run the host's programs, and it knows only amd64", ErrUnavailable)
	}
	for _, tool := range []string{"apt-get", "dpkg", "qemu-system-x86_64", "busybox", "cpio", "depmod", "ip", "rdma"} {
		if _, err := lookPath(tool); err != nil {
			return fmt.Errorf("%w: %s is missing; on Debian, 'make packages' installs it", ErrUnavailable, tool)
		}
	}
	return nil
}

// kernel is a Debian kernel unpacked into the cache. Nothing is installed on the host.
type kernel struct{ root, version string }

func (k kernel) image() string   { return filepath.Join(k.root, "boot", "vmlinuz-"+k.version) }
func (k kernel) modules() string { return filepath.Join(k.root, "lib", "modules") }

// fetchKernel gets a version, or else the one that a meta-package depends on.
func fetchKernel(ctx context.Context, version, metaPackage string) (k kernel, err error) {
	k.version = version
	if k.version == "" {
		depends, err := command(ctx, "", "apt-cache", "depends", metaPackage)
		name := regexp.MustCompile(`Depends: linux-image-(\S+)`).FindStringSubmatch(depends)
		if name == nil {
			return k, errors.Join(fmt.Errorf("%w: apt does not know %s; it needs Debian 12, after 'apt-get update'", ErrUnavailable, metaPackage), err)
		}
		k.version = name[1]
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	k.root = filepath.Join(cache, "lnetd-lab", k.version)
	if _, err := os.Stat(k.image()); err == nil {
		return k, nil
	}
	if err := os.MkdirAll(filepath.Dir(k.root), 0o755); err != nil {
		return k, err
	}
	partial, err := os.MkdirTemp(filepath.Dir(k.root), "partial")
	if err != nil {
		return k, err
	}
	const unpack = `apt-get -q download "linux-image-$1" && dpkg -x ./*.deb . && rm ./*.deb &&
		{ [ -d lib ] || ln -s usr/lib lib; } && PATH=$PATH:/usr/sbin depmod -b . "$1" && chmod 755 .`
	_, err = command(ctx, partial, "sh", "-c", unpack, "sh", k.version)
	if err == nil {
		err = os.Rename(partial, k.root)
	}
	return k, errors.Join(err, os.RemoveAll(partial))
}

// accelerator tries KVM by booting with it, since in a nested machine the device can open and guests still hang.
func (k kernel) accelerator(ctx context.Context) string {
	if forced := os.Getenv("LNETD_LAB_ACCEL"); forced != "" {
		return forced
	}
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	// With no root file system the kernel panics as soon as it has booted, which ends QEMU.
	out, _ := command(ctx, "", "qemu-system-x86_64", "-accel", "kvm", "-cpu", "max", "-nodefaults", "-display", "none",
		"-serial", "stdio", "-no-reboot", "-kernel", k.image(), "-append", "console=ttyS0 quiet panic=-1")
	if strings.Contains(out, "Unable to mount root") {
		return "kvm"
	}
	return "tcg"
}

// bootOrder lists the files of bootModules, each after the modules that it needs. A built-in module has no file.
func (k kernel) bootOrder() (files []string, err error) {
	table, err := os.ReadFile(filepath.Join(k.modules(), k.version, "modules.dep"))
	for _, module := range bootModules {
		for line := range strings.Lines(string(table)) {
			needs := strings.Fields(strings.Replace(line, ":", "", 1))
			if len(needs) == 0 || !strings.HasPrefix(filepath.Base(needs[0]), module+".ko") {
				continue
			}
			for _, file := range slices.Backward(needs) {
				if !slices.Contains(files, file) {
					files = append(files, file)
				}
			}
		}
	}
	return files, err
}

func (k kernel) initramfs(dir string) string { return filepath.Join(dir, "initramfs-"+k.version) }

func (k kernel) writeInitramfs(ctx context.Context, dir string) error {
	files, err := k.bootOrder()
	if err != nil {
		return err
	}
	tree := k.initramfs(dir) + ".d"
	if err := errors.Join(os.Mkdir(tree, 0o755), os.WriteFile(filepath.Join(tree, "init"), initScript, 0o755)); err != nil {
		return err
	}
	const pack = `mkdir bin modules && cp "$(command -v busybox)" bin && from=$1 && shift &&
		for file; do cp "$from/$file" modules && basename "$file" >>modules/order; done &&
		find . | cpio --quiet -o -H newc >"${PWD%.d}"`
	_, err = command(ctx, tree, append([]string{"sh", "-ec", pack, "sh", filepath.Join(k.modules(), k.version)}, files...)...)
	return err
}
