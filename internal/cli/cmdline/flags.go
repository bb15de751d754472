package cmdline

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

// DefaultTimeout is that of --timeout.
const DefaultTimeout = 10 * time.Second

// Layout is the flag that names the release of lnetctl whose output is matched.
type Layout string

// The layouts.
const (
	Layout215 Layout = "2.15"
	Layout217 Layout = "2.17"
)

// Type implements [pflag.Value].
func (l *Layout) Type() string   { return "release" }
func (l *Layout) String() string { return string(*l) }

// Set implements [pflag.Value].
func (l *Layout) Set(text string) error {
	if Layout(text) != Layout215 && Layout(text) != Layout217 {
		return errors.New("choose 2.17 or 2.15")
	}
	*l = Layout(text)
	return nil
}

type tosFlag lnd.Setting

func (t *tosFlag) Type() string { return "0-255" }

func (t *tosFlag) String() string {
	if !t.IsSet {
		return ""
	}
	return strconv.Itoa(int(t.Value))
}

func (t *tosFlag) Set(text string) error {
	value, err := config.ParseValue("tos", text)
	if err != nil || value < 0 || value > math.MaxUint8 {
		return errors.New("write a number from 0 to 255, such as 104 or 0x68")
	}
	*t = tosFlag{Value: uint8(value), IsSet: true}
	return nil
}

// NodeFlags are the settings of a node, the daemon's or one made for a command.
type NodeFlags struct {
	AcceptPort, Service uint16
	Template            lnet.Interface

	set *pflag.FlagSet
}

// Register declares the flags.
func (f *NodeFlags) Register(flags *pflag.FlagSet) {
	f.RegisterPorts(flags)
	flags.IntVar(&f.Template.Credits, "credits", 256, "messages in flight on each interface")
	flags.IntVar(&f.Template.PeerCredits, "peer-credits", 8, "messages in flight to each peer; o2ib's queue depth")
	flags.IntVar(&f.Template.ConnsPerPeer, "conns-per-peer", 1, "connections to each peer; on tcp, bulk connections in each direction, which a daemon takes from the link's speed if this is not given")
	flags.BoolVar(&f.Template.SharedReceives, "shared-receives", false, "let o2ib connections share receive buffers, for thousands of peers")
	flags.TextVar(&f.Template.Keys, "keys", o2ib.KeysAuto, "how o2ib exposes memory: `auto`, window, register, or lasting (trusted fabrics only)")
	f.RegisterTOS(flags)
}

// RegisterPorts declares only the flags for the ports.
func (f *NodeFlags) RegisterPorts(flags *pflag.FlagSet) {
	f.set = flags
	flags.Uint16Var(&f.AcceptPort, "accept-port", tcp.DefaultPort, "the TCP port to listen on and to dial")
	flags.Uint16Var(&f.Service, "service", o2ib.DefaultPort, "the RDMA port to listen on and to dial")
}

// Given returns those of a node's flags, and of the further ones, that the command line has named.
func (f *NodeFlags) Given(further ...string) (given []string) {
	declared := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(NodeFlags).Register(declared)
	f.set.Visit(func(flag *pflag.Flag) {
		if declared.Lookup(flag.Name) != nil || slices.Contains(further, flag.Name) {
			given = append(given, "--"+flag.Name)
		}
	})
	return given
}

// GivenPorts returns the ports that the command line has named, and 0 for the others.
func (f *NodeFlags) GivenPorts() (acceptPort, service uint16) {
	if f.set.Changed("accept-port") {
		acceptPort = f.AcceptPort
	}
	if f.set.Changed("service") {
		service = f.Service
	}
	return acceptPort, service
}

// AdoptPorts takes another node's ports, apart from those that are 0 or that the command line has named.
func (f *NodeFlags) AdoptPorts(acceptPort, service uint16) {
	givenAcceptPort, givenService := f.GivenPorts()
	f.AcceptPort, f.Service = cmp.Or(givenAcceptPort, acceptPort, f.AcceptPort), cmp.Or(givenService, service, f.Service)
}

// RegisterTOS declares only the flags for the traffic class.
func (f *NodeFlags) RegisterTOS(flags *pflag.FlagSet) {
	flags.Var((*tosFlag)(&f.Template.TOS), "tos", "the traffic class, as IP's type of service (DSCP times 4)")
	flags.Var((*tosFlag)(&f.Template.TOS), "traffic-class", "the same as --tos")
}

// Check refuses values that no node could run with.
func (f *NodeFlags) Check() error {
	if t := f.Template; f.AcceptPort == 0 || f.Service == 0 || t.Credits < 1 || t.PeerCredits < 1 || t.ConnsPerPeer < 1 {
		return Usagef("ports, credits and connection counts must be 1 or more")
	}
	return nil
}

// ExpandRanges lists the NIDs of each range in texts.
func ExpandRanges(texts ...string) (nids []nid.NID, err error) {
	for _, text := range texts {
		ranges, err := nid.ParseRanges(naming.WithoutPID(text))
		if err != nil {
			return nil, usageError{err}
		}
		for _, r := range ranges {
			more, err := r.Expand()
			if err != nil {
				return nil, usageError{err}
			}
			nids = append(nids, more...)
			if len(nids) > nid.MaxExpansion {
				return nil, Usagef("more than %d NIDs: narrow the ranges", nid.MaxExpansion)
			}
		}
	}
	return nids, nil
}
