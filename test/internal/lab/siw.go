package lab

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

const kernelSource = "/usr/src/linux-source-6.1.tar.xz"

// SoftIWARP returns the path of the module siw for the guests' kernel. Debian leaves it out, so the first call builds it from Debian's source.
func (l *Lab) SoftIWARP(ctx context.Context) (string, error) {
	module := filepath.Join(l.kernel.root, "siw.ko")
	if _, err := os.Stat(module); err == nil {
		return l.share(ctx, module)
	}
	headers := "/usr/src/linux-headers-" + l.kernel.version
	for _, needed := range []string{kernelSource, headers} {
		if _, err := os.Stat(needed); err != nil {
			return "", fmt.Errorf("%w: %s is missing; 'make lab' installs it", ErrUnavailable, needed)
		}
	}
	dir, err := os.MkdirTemp(l.dir, "siw")
	if err != nil {
		return "", err
	}
	const build = `tar -xf "$1" --strip-components 5 linux-source-6.1/drivers/infiniband/sw/siw &&
		make -s -j2 -C "$2" M="$PWD" CONFIG_RDMA_SIW=m modules && cp siw.ko "$3.partial" && mv "$3.partial" "$3"`
	if _, err := command(ctx, dir, "sh", "-c", build, "sh", kernelSource, headers, module); err != nil {
		return "", err
	}
	return l.share(ctx, module)
}

// share copies a file to where the guests see it, even those that are running.
func (l *Lab) share(ctx context.Context, file string) (string, error) {
	_, err := command(ctx, "", "cp", file, l.Out(""))
	return l.Out(filepath.Base(file)), err
}
