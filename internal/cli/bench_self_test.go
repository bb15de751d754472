package cli

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestTheOwnServerGetsTheClientsSettings(t *testing.T) {
	f, flags := new(benchFlags), pflag.NewFlagSet("", pflag.ContinueOnError)
	f.Register(flags)
	f.partitions.register(flags)
	const settings = "--credits 99 --peer-credits 9 --conns-per-peer 4 --partitions 3"
	testnet.Must(t, flags.Parse(strings.Fields(settings)))
	if got := strings.Join(f.serverArgs("socket"), " "); !strings.Contains(got, settings) {
		t.Errorf("the server is started with %q, want %q in it", got, settings)
	}
}
