package activity_test

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

type device struct{ kernel.Device }

func (device) LocalHealth(nid.NID) (int, error) { return 0, fs.ErrPermission }

func (device) Peer(ids ...nid.NID) (nis []kernel.PeerNI, _ error) {
	for _, id := range ids {
		nis = append(nis, kernel.PeerNI{NID: id, Health: 1000 - 100*int(id.Addr().As4()[3]%2)})
	}
	return nis, nil
}

func (device) LocalMessages(place int) (kernel.Messages, error) {
	return kernel.Messages{Sent: uint64(place)}, nil
}

func kernelWith(stats string) kernel.Host {
	files := fstest.MapFS{"sys/module/lnet/refcnt": {}}
	for name, text := range map[string]string{
		"stats":   stats,
		"nis":     "nid status alive refs peer rtr max tx min\n0@lo up 0 2 0 0 0 0 0\n" + strings.Repeat("192.0.2.1@o2ib up -1 1 8 0 128 120 -3\n", 2),
		"routes":  "Routing enabled\nnet hops priority state router\ntcp -1 0 down 192.0.2.9@o2ib\n",
		"buffers": "pages count credits min\n0 512 512 500\n0 512 510 490\n1 4096 4096 4096\n256 256 -2 -9\n",
		"peers":   "nid refs state last max rtr min tx min queue\n192.0.2.2@o2ib 1 NA -1 8 8 8 -4 -6 4096\n192.0.2.3@o2ib 1 NA -1 8 8 8 8 7 0\n192.0.2.4@o2ib 1 down -1 8 8 8 8 7 0\n",
	} {
		files["sys/kernel/debug/lnet/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	return kernel.Host{Files: files, Device: device{}}
}

func TestAFrameOfTheKernel(t *testing.T) {
	before, err := activity.OfKernel(kernelWith("0 9 0 100 4000000000 10 0 1000 2000 3000 0"))
	testnet.Must(t, err)
	now, err := activity.OfKernel(kernelWith("3 9 2 300 50 30 4 5000 2000 9000 0\n"))
	testnet.Must(t, err)
	now.Time = before.Time.Add(2 * time.Second)
	f := activity.Between(&before, &now, 5)
	ni := now.Interfaces[0]
	got := fmt.Sprint(f.Sent, f.Received, f.Routed, f.Errors, f.Active, f.Pools, f.Routes, f.Waiting, f.Busiest[0].NID, len(f.Busiest),
		f.Sickest[0].NID, f.Sickest[1].NID, ni.Health, ni.Credits, ni.Traffic.Sent.Messages)
	const want = "{100 2000} {25 0} {10 3000} 1 3 [{1024 1022 990} {4096 4096 4096} {256 -2 -9}] [{tcp 192.0.2.9@o2ib false}] 4 192.0.2.2@o2ib 1 " +
		"192.0.2.4@o2ib 192.0.2.3@o2ib -1 {256 240 -6} 1"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAKernelThatCannotBeRead(t *testing.T) {
	if _, err := activity.OfKernel(kernel.Host{Files: fstest.MapFS{}}); !errors.Is(err, kernel.ErrNotRunning) {
		t.Errorf("with no module: %v", err)
	}
	if _, err := activity.OfKernel(kernel.Host{Files: fstest.MapFS{"sys/module/lnet/refcnt": {}}}); !strings.Contains(fmt.Sprint(err), "needs root") {
		t.Errorf("with no debugfs: %v", err)
	}
	if _, err := activity.OfKernel(kernelWith("1 2 3")); !strings.Contains(fmt.Sprint(err), "has 3 counters") {
		t.Errorf("with other counters: %v", err)
	}
}
