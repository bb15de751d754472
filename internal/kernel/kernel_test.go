package kernel

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"net/rpc"
	"net/rpc/jsonrpc"
	"strings"
	"testing"
	"testing/fstest"
	"unsafe"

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
	const want = "[{demo-MDT0000 [2001:db8::1@tcp] DISCONN true} {demo-OST000a [192.0.2.1@tcp 192.0.2.2@tcp] IDLE false}]"
	if got := fmt.Sprint(h.Imports("demo")); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheArgumentsHaveTheKernelsSizes(t *testing.T) {
	got := fmt.Sprint(unsafe.Sizeof(pingArgument{}), unsafe.Sizeof(localHealthArgument{}), unsafe.Offsetof(localHealthArgument{}.health), unsafe.Sizeof(peerArgument{}))
	if want := "56 64 44 48"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheHelperAnswersAndEndsWithItsInput(t *testing.T) {
	requests, toHelper := io.Pipe()
	replies, fromHelper := io.Pipe()
	ended := make(chan error)
	go func() { ended <- ServeHelper(requests, fromHelper) }()
	h, client := NewHelper(), jsonrpc.NewClient(pipes{replies, toHelper})
	h.client = func() (*rpc.Client, error) { return client, nil }
	large := nid.MustParse("2001:db8::1@tcp") // which never reaches a kernel
	if _, err := h.Ping(t.Context(), large, large); err == nil || err.Error() != errLarge.Error() {
		t.Errorf("got %v, want %v", err, errLarge)
	}
	if closeErr, err := client.Close(), <-ended; closeErr != nil || err != nil {
		t.Errorf("closing gave %v, and the helper %v", closeErr, err)
	}
}
