package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Tracefs returns where the kernel describes its tracepoints. The error gives the remedy.
func Tracefs() (dir string, err error) {
	err = errors.New("tracefs is not mounted: 'mount -t tracefs tracefs /sys/kernel/tracing'")
	for _, dir := range []string{"/sys/kernel/tracing", "/sys/kernel/debug/tracing"} {
		switch _, statErr := os.Stat(filepath.Join(dir, "events")); {
		case statErr == nil:
			return dir, nil
		case errors.Is(statErr, fs.ErrPermission):
			err = fmt.Errorf("this user may not read %s: run as root, or with CAP_BPF, CAP_PERFMON and CAP_DAC_READ_SEARCH", dir)
		}
	}
	return "", err
}
