package planted

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/mgstest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

const serverVariable = "PLANTED_SERVER"

// server describes a Lustre server, which the test's own program plays. It runs no selftest, as no production server does.
type server struct {
	NID           nid.NID
	SecondNID     nid.NID `json:",omitzero"`
	Gateways      []nid.NID
	Servers       []string // of the file system: the MDS, its standby and two OSSes
	MGS, MDS, OSS bool

	IsMute, IsNotLNet, DropsAsymmetric bool
	Port                               uint16
	Allow                              string
}

func (s server) command(h *host) *exec.Cmd {
	description, err := json.Marshal(s)
	testnet.Must(h.site.t, err)
	self, err := os.Executable()
	testnet.Must(h.site.t, err)
	cmd := h.command("exec " + self)
	cmd.Env = append(cmd.Env, serverVariable+"="+string(description))
	return cmd
}

type fatal struct{}

func (fatal) Errorf(format string, args ...any) { log.Fatalf(format, args...) }

func (s server) serve() error {
	if s.IsNotLNet {
		return serveSSH()
	}
	config := lnet.Config{Interfaces: []lnet.Interface{lnet.InterfaceOf(s.NID)}, AcceptPort: s.Port, Tunables: lnet.DefaultTunables()}
	if s.SecondNID.IsValid() {
		config.Interfaces = append(config.Interfaces, lnet.InterfaceOf(s.SecondNID))
	}
	config.Tunables.DropAsymmetricRoute = s.DropsAsymmetric
	config.Allow, _ = nid.ParseRanges(cmp.Or(s.Allow, "*.*.*.*@tcp *.*.*.*@tcp1"))
	testnet.Via(nid.Net{Type: nid.TCP}, s.Gateways...)(&config)
	node, err := lnet.New(config)
	if err != nil {
		return err
	}
	var services []*mgstest.Server
	if s.MGS {
		const retired = "192.0.2.99@tcp"
		targets := new(mgstest.Log).Add(0, "demo-MDT0000", s.Servers[0], s.Servers[1]).Add(0, "demo-OST0000", s.Servers[2]).Add(0, "demo-OST0001", s.Servers[3])
		mgs := mgstest.Serve(fatal{}, node, "demo", targets.Add(mgstest.Inactive, "demo-OST0002", retired).Add(0, "demo-OST0003", retired))
		mgs.SetLog("params", new(mgstest.Log).AddSetting(mgstest.Parameter, "general", "osc.demo-OST0003-*.active=0"))
		services = append(services, mgs)
	}
	if s.MDS {
		services = append(services, mgstest.ServeMDS(fatal{}, node))
	}
	if s.OSS {
		services = append(services, mgstest.ServeOSS(fatal{}, node))
	}
	for _, service := range services {
		service.DropReplies(func(int) bool { return s.IsMute })
	}
	fmt.Println("ready")
	select {}
}

func serveSSH() error {
	listener, err := net.Listen("tcp", ":988")
	fmt.Println("ready")
	for err == nil {
		var c net.Conn
		if c, err = listener.Accept(); err == nil {
			_, _ = fmt.Fprint(c, "SSH-2.0-OpenSSH_9.2\r\n") // the caller hangs up
		}
	}
	return err
}
