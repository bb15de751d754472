package cli

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestProbeTargetsAreWhatARequestWouldName(t *testing.T) {
	file := filepath.Join(t.TempDir(), "servers")
	testnet.Must(t, os.WriteFile(file, []byte("mds1 # the first\n"), 0o600))
	f, flags := new(metricsFlags), pflag.NewFlagSet("", pflag.ContinueOnError)
	f.register(flags)
	testnet.Must(t, flags.Parse([]string{"--metrics=127.0.0.1:0", "--probe-target=oss[01-03],-oss02@o2ib", "--probe-target=^" + file, "--probe-target=127.0.0.1@tcp1"}))
	got, err := f.options(time.Second)
	testnet.Must(t, err)
	want, err := naming.Parse("oss01@o2ib", "oss03@o2ib", "mds1", "127.0.0.1@tcp1")
	testnet.Must(t, err)
	if !slices.Equal(got.Probes.Targets, want) {
		t.Errorf("got %v, want %v", got.Probes.Targets, want)
	}
}
