package metrics

import (
	"context"
	"fmt"
	"io/fs"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"go.uber.org/zap/zaptest"

	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// idleKernel is a device and its probes.
type idleKernel struct {
	kernel.Device
	attached, reads atomic.Int32
}

func (*idleKernel) Counters() (kernel.Counters, error)       { return kernel.Counters{}, nil }
func (*idleKernel) Peer(...nid.NID) ([]kernel.PeerNI, error) { return nil, fs.ErrNotExist }

func (k *idleKernel) Read() (map[nid.NID]kernel.Probed, error) {
	k.reads.Add(1)
	return nil, nil
}

func (k *idleKernel) Close() error {
	k.attached.Add(-1)
	return nil
}

func (k *idleKernel) withPeers(count int) kernel.Host {
	var peers []byte
	for i := range count {
		peers = fmt.Appendf(peers, "10.0.%d.%d@o2ib 1 NA -1 8 8 8 8 8 0\n", i/250, i%250)
	}
	const lnet = "sys/kernel/debug/lnet/"
	files := fstest.MapFS{
		"sys/module/lnet/refcnt": {}, lnet + "stats": {Data: []byte("0 0 0 0 0 0 0 0 0 0 0")}, lnet + "nis": {}, lnet + "routes": {}, lnet + "buffers": {}, lnet + "peers": {Data: peers},
	}
	return kernel.Host{Files: files, Device: k, AttachProbes: func() (kernel.Probes, error) {
		k.attached.Add(1)
		return k, nil
	}}
}

func TestTheKernelIsWatchedOnlyAsMuchAsItIsAskedAbout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := new(idleKernel)
		ctx, stop := context.WithCancel(kernel.NewContext(t.Context(), k.withPeers(10_000)))
		sampler := newKernelSampler(ctx, true, zaptest.NewLogger(t))
		scrapeFor := func(seconds int) {
			for range seconds {
				_, err := sampler.take()
				testnet.Must(t, err)
				time.Sleep(time.Second)
			}
		}
		testnet.Want(t, "probes before a scrape", k.attached.Load(), 0)
		scrapeFor(400)
		testnet.Want(t, "samples in 400 s", k.reads.Load(), 7)
		testnet.Want(t, "probes while scrapes come", k.attached.Load(), 1)
		time.Sleep(probesLinger)
		testnet.Want(t, "probes once they have ceased", k.attached.Load(), 0)
		scrapeFor(1)
		stop()
		time.Sleep(time.Second)
		testnet.Want(t, "probes after the end", k.attached.Load(), 0)
	})
}
