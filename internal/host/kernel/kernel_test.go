package kernel

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"net/rpc"
	"net/rpc/jsonrpc"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

const (
	nisTable = `nid                      status alive refs peer  rtr   max    tx   min
0@lo                         up     0    2    0    0     0     0     0
192.0.2.1@o2ib               up    -1    1   32    0   128   128   120
192.0.2.1@o2ib               up    -1    1   32    0   128   128   128
2001:db8::1@tcp1           down    -1    1    8    0   256   256   256
`
	routesTable = `Routing disabled
net      hops priority   state router
tcp        -1        0      up 192.0.2.11@o2ib
tcp         2        1    down 192.0.2.12@o2ib
`
)

func hostWith(hasAddress bool, files ...string) Host {
	root := fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		root[files[i]] = &fstest.MapFile{Data: []byte(files[i+1])}
	}
	return Host{Files: root, HasAddress: func(netip.Addr) bool { return hasAddress }}
}

func TestRead(t *testing.T) {
	const port = "sys/module/lnet/parameters/accept_port"
	allUp := strings.ReplaceAll(nisTable, "down", "up")
	for want, h := range map[string]Host{
		"null":              hostWith(true),
		"null<nil>":         hostWith(true, port, "988", tables+"/debug", ""),
		"null<nil> ":        hostWith(true, port, "988", tables+"/nis", "0@lo up 0 2 0 0 0 0 0\n", tables+"/routes", ""),
		"were not seen":     hostWith(true, port, "988"),
		"network namespace": hostWith(false, port, "988", tables+"/nis", allUp, tables+"/routes", ""),
		`"NIs":[{"NID":"192.0.2.1@o2ib","Depth":32,"Down":""},{"NID":"2001:db8::1@tcp1","Depth":8,"Down":"the kernel marks it down"}],` +
			`"Routes":[{"Net":"tcp","Gateway":"192.0.2.11@o2ib","Hops":0,"Down":""},{"Net":"tcp","Gateway":"192.0.2.12@o2ib","Hops":2,"Down":"the kernel marks the route down"}],` +
			`"AcceptPort":7988,"Service":0`: hostWith(true, port, "7988\n", tables+"/nis", nisTable, tables+"/routes", routesTable),
	} {
		running, err := h.Read()
		text, _ := json.Marshal(running)
		if got := fmt.Sprintf("%s%v ", text, err); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s in it", got, want)
		}
	}
}

func TestImports(t *testing.T) {
	const text = "import:\n    name: x\n    target: %s_UUID\n    state: %s\n    import_flags: [ %s ]\n    connection:\n       failover_nids: [ %s ]\n"
	h := hostWith(true,
		"proc/fs/lustre/osc/demo-OST000a-osc-ffff1/import", fmt.Sprintf(text, "demo-OST000a", "IDLE", "pingable", "192.0.2.1@tcp, 192.0.2.2@tcp"),
		"proc/fs/lustre/osc/demo-OST000a-osc-ffff2/import", fmt.Sprintf(text, "demo-OST000a", "FULL", "pingable", "192.0.2.1@tcp"),
		"proc/fs/lustre/osc/demo-OST000b-osc-MDT0000/import", fmt.Sprintf(text, "demo-OST000b", "FULL", "", "192.0.2.1@tcp"),
		"proc/fs/lustre/osc/demo2-OST0000-osc-ffff3/import", fmt.Sprintf(text, "demo2-OST0000", "FULL", "", "192.0.2.1@tcp"),
		"sys/kernel/debug/lustre/mdc/demo-MDT0000-mdc-ffff1/import", fmt.Sprintf(text, "demo-MDT0000", "DISCONN", "invalid, deactive", `"2001:db8::1@tcp"`))
	const want = "demo-MDT0000 [2001:db8::1@tcp] DISCONN true\ndemo-OST000a [192.0.2.1@tcp 192.0.2.2@tcp] IDLE false\n"
	targets, err := h.SettledImports("demo")
	got := ""
	for _, target := range targets {
		got += fmt.Sprintln(target.Name, target.Servers, target.State, target.Inactive)
	}
	if got != want || err != nil {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestATargetThatIsMountedTwiceHasSumsAndTheWorseState(t *testing.T) {
	const device, text = "proc/fs/lustre/osc/demo-OST0000-osc-ffff", "target: demo-OST0000_UUID\nstate: %s\n inflight: 2\n"
	for _, states := range [][2]string{{"FULL", "EVICTED"}, {"EVICTED", "FULL"}} {
		targets, err := hostWith(true, device+"1/import", fmt.Sprintf(text, states[0]), device+"2/import", fmt.Sprintf(text, states[1])).Targets()
		if err != nil || len(targets) != 1 || targets[0].State != "EVICTED" || targets[0].Works || targets[0].InFlight != 4 {
			t.Errorf("%v gave %+v and %v, want one target that is evicted, with 4 in flight", states, targets, err)
		}
	}
}

func TestTheArgumentsHaveTheKernelsSizes(t *testing.T) {
	got := fmt.Sprint(unsafe.Sizeof(pingArgument{}), unsafe.Sizeof(localHealthArgument{}), unsafe.Offsetof(localHealthArgument{}.health), unsafe.Sizeof(peerArgument{}),
		unsafe.Sizeof(nidArgument{}), unsafe.Sizeof(routeArgument{}), unsafe.Offsetof(countersArgument{}.bytes))
	if want := "56 64 44 48 128 184 36"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheLayoutsOfLustre212(t *testing.T) {
	if got := (&localHealthArgument{oldHealth: 900, health: unwritten}).value(); got != 900 {
		t.Errorf("an interface's health is %d, want 900", got)
	}
	for _, size := range []int{272, 284} {
		records := make([]byte, 2*size)
		binary.NativeEndian.PutUint64(records[size:], nid.MustParse("192.0.2.1@tcp").Short())
		binary.NativeEndian.PutUint32(records[size+268:], 700)
		binary.NativeEndian.PutUint32(records[size+172:], 9)
		binary.NativeEndian.PutUint32(records[size+264:], 2)
		if got, want := fmt.Sprint(parsePeer(records, 2)), "[{192.0.2.1@tcp 700 {0 9 0} 2}] <nil>"; got != want {
			t.Errorf("records of %d bytes gave %s, want %s", size, got, want)
		}
	}
}

// wedgedDevice knows no peer, and answers for its own health only once it is released.
type wedgedDevice struct {
	Device
	released chan struct{}
}

func (wedgedDevice) Peer(...nid.NID) ([]PeerNI, error) { return nil, syscall.ENOENT }

func (d wedgedDevice) LocalHealth(nid.NID) (int, error) {
	<-d.released
	return 1000, nil
}

func (wedgedDevice) Node() (localnode.Node, error) {
	return localnode.Node{NIs: []localnode.NI{{NID: nid.MustParse("192.0.2.1@tcp")}}}, nil
}

func TestAWedgedKernelCostsOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests, toHelper := io.Pipe()
		replies, fromHelper := io.Pipe()
		ended, device := make(chan error), wedgedDevice{released: make(chan struct{})}
		go func() { ended <- serve(device, requests, fromHelper) }()
		h, client, id := NewHelper(), jsonrpc.NewClient(pipes{replies, toHelper}), nid.MustParse("192.0.2.1@tcp")
		h.start = func() (*rpc.Client, error) { return client, nil }
		began := time.Now()
		for range 100 {
			if _, err := h.LocalHealth(id); !errors.Is(err, ErrWedged) || time.Since(began) != patience {
				t.Fatalf("got %v after %v, want %v after %v", err, time.Since(began), ErrWedged, patience)
			}
		}
		close(device.released)
		synctest.Wait()
		if _, err := h.Peer(id); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("an unknown peer gave %v, want %v", err, fs.ErrNotExist)
		}
		if closeErr, err := client.Close(), <-ended; closeErr != nil || err != nil {
			t.Errorf("closing gave %v, and the helper %v", closeErr, err)
		}
	})
}

func TestTheDeviceStandsInForAClosedDebugfs(t *testing.T) {
	h := hostWith(true, "sys/module/lnet/refcnt", "1")
	h.Device = wedgedDevice{}
	if running, err := h.Read(); err != nil || !running.Has(nid.MustParse("192.0.2.1@tcp")) {
		t.Errorf("got %+v and %v, want the device's interface", running, err)
	}
	for text, want := range map[string]bool{"32.1.13.184@tcp": true, "253.0.0.0@tcp": true, "192.0.2.1@tcp": false, "32.1.13.184@o2ib": false} {
		if got := h.MayBeCutIPv6(nid.MustParse(text)); got != want {
			t.Errorf("%s may be a cut IPv6 NID: %v, want %v", text, got, want)
		}
	}
}

func TestMounts(t *testing.T) {
	h := hostWith(true, "proc/self/mounts", "192.0.2.1@tcp:/a /mnt/a lustre rw 0 0\n/dev/sdb /mnt/ost lustre ro 0 0\n",
		"etc/fstab", "#old@tcp:/c /c lustre defaults\r\nmgs1@o2ib:mgs2@o2ib:/b\t/mnt/my\\040b/ lustre _netdev\r\nserver:/x /x nfs defaults\n")
	if got, want := fmt.Sprint(h.Mounts()), "[{192.0.2.1@tcp:/a /mnt/a} {mgs1@o2ib:mgs2@o2ib:/b /mnt/my b}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWhatAServerAndAClientCount(t *testing.T) {
	const (
		stats = "snapshot_time 1.2 secs.nsecs\nreq_waittime 9 samples [usecs] 1 2 30\nread_bytes 2 samples [bytes] 10 20 30 500\nwrite_bytes 1 samples [bytes] 7 7 7\nping 4 samples [reqs]\n"
		jobs  = "job_stats:\n- job_id:          \"dd.0\"\n  snapshot_time: 1\n  write_bytes:     { samples:   1, unit: bytes, min: 5, max: 5, sum:    5, sumsq: 25 }\n  sync: { samples: 3, unit: reqs }\n"
		osc   = "/osc/demo-OST0000-osc-ffff/"
	)
	h := hostWith(true,
		"sys/kernel/debug/lustre/obdfilter/demo-OST0000/exports/192.0.2.1@tcp/stats", stats, "proc/fs/lustre/mdt/demo-MDT0000/exports/192.0.2.1@tcp/stats", stats,
		"proc/fs/lustre/obdfilter/demo-OST0000/job_stats", jobs, "sys/fs/lustre/obdfilter/demo-OST0000/eviction_count", "2\n",
		"proc/fs/lustre"+osc+"import", "target: demo-OST0000_UUID\nstate: FULL\n current_connection: 192.0.2.9@tcp\n inflight: 3\n timeouts: 1\n",
		"sys/kernel/debug/lustre"+osc+"stats", stats)
	got := fmt.Sprint(h.Clients()) + fmt.Sprint(h.Jobs()) + fmt.Sprint(h.Evictions()) + fmt.Sprint(h.Targets())
	if want := "[{192.0.2.1@tcp {8 60 14} 2}] <nil>[{dd.0 {3 0 5} 1}] <nil>map[demo-OST0000:2][{demo-OST0000 192.0.2.9@tcp [] FULL true false 3 1 {4 30 7} []}] <nil>"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestTheLogLeavesOutWhatProgramsWrite(t *testing.T) {
	line, ok := kmsg{boot: "b"}.parse("4,17,2500000,-;Lustre: a; b\n SUBSYSTEM=net\n", time.Unix(100, 0))
	if want := (LogLine{time.Unix(102, 5e8), "b", 17, "Lustre: a; b"}); !ok || line != want {
		t.Errorf("got %v, want %v", line, want)
	}
	if _, ok := (kmsg{}).parse("12,18,1,-;Lustre: forged\n", time.Time{}); ok {
		t.Error("a program's line was taken")
	}
}

// hangingFiles counts the opens, which return only once they are released.
type hangingFiles struct {
	opens    *atomic.Int32
	released chan struct{}
}

func (f hangingFiles) Open(string) (fs.File, error) {
	f.opens.Add(1)
	<-f.released
	return nil, fs.ErrNotExist
}

func TestAFileThatHangsCostsOneThread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, files, began := ThisHost(), hangingFiles{new(atomic.Int32), make(chan struct{})}, time.Now()
		h.Files = files
		for range 100 {
			if _, err := h.Peers(); !errors.Is(err, ErrWedged) || time.Since(began) != patience || files.opens.Load() != 1 {
				t.Fatalf("got %v after %v and %d opens, want %v after %v and one", err, time.Since(began), files.opens.Load(), ErrWedged, patience)
			}
		}
		close(files.released)
		synctest.Wait()
		if _, err := h.Peers(); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("once the kernel answers again, got %v", err)
		}
	})
}

// SlowPings stands in for the helper, and holds each ping for 50 s, as the kernel does those to a dead node.
type SlowPings struct{ held, most atomic.Int32 }

func (s *SlowPings) Ask(Request, *Answer) error {
	s.most.Store(max(s.most.Load(), s.held.Add(1)))
	time.Sleep(50 * time.Second)
	s.held.Add(-1)
	return syscall.EIO
}

func TestPingsToADeadNodeDoNotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests, toHelper := io.Pipe()
		replies, fromHelper := io.Pipe()
		server, kernel := rpc.NewServer(), new(SlowPings)
		if err := server.RegisterName("Kernel", kernel); err != nil {
			t.Fatal(err)
		}
		go server.ServeCodec(jsonrpc.NewServerCodec(pipes{requests, fromHelper}))
		h, client := NewHelper(), jsonrpc.NewClient(pipes{replies, toHelper})
		h.start = func() (*rpc.Client, error) { return client, nil }
		for range 30 {
			ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
			_, _ = h.Ping(ctx, nid.MustParse("192.0.2.1@tcp"), nid.MustParse("192.0.2.2@tcp"))
			cancel()
		}
		time.Sleep(time.Minute)
		remembered := 0
		for range h.overdue.latest.Range {
			remembered++
		}
		if err := client.Close(); err != nil || kernel.most.Load() != 1 || remembered > 0 {
			t.Errorf("the kernel held %d pings at once, %d are remembered, and closing gave %v", kernel.most.Load(), remembered, err)
		}
	})
}
