package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

// durationFlag takes 5s, 200ms or bare seconds.
type durationFlag time.Duration

func (d *durationFlag) Type() string   { return "duration" }
func (d *durationFlag) String() string { return time.Duration(*d).String() }

func (d *durationFlag) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	value, err := time.ParseDuration(text)
	if err != nil || value < 0 {
		return errors.New("write a duration like 5s, 200ms or 10")
	}
	*d = durationFlag(value)
	return nil
}

var sizeSyntax = regexp.MustCompile(`(?i)^(\d+)(?:b|([km])(?:i?b)?)?$`)

// parseSize reads 4k, 4K, 4KiB, 1M or bytes. All units are powers of two, as in lst.
func parseSize(text string) (int, error) {
	if parts := sizeSyntax.FindStringSubmatch(strings.TrimSpace(text)); parts != nil {
		unit := map[string]int{"": 1, "k": 1 << 10, "m": 1 << 20}[strings.ToLower(parts[2])]
		if n, err := strconv.Atoi(parts[1]); err == nil && n <= math.MaxInt32/unit {
			return n * unit, nil
		}
	}
	return 0, fmt.Errorf("bad size %q: write one like 4096, 4k or 1M, up to 1M", text)
}

func formatSize(size int) string {
	switch {
	case size == 0:
		return "-"
	case size%(1<<20) == 0:
		return fmt.Sprintf("%dM", size>>20)
	case size%(1<<10) == 0:
		return fmt.Sprintf("%dK", size>>10)
	}
	return strconv.Itoa(size)
}

// nodeFlags are the settings of a node, the daemon's or one made for a command.
type nodeFlags struct {
	acceptPort, service uint16
	template            lnet.Interface
}

func (f *nodeFlags) register(flags *pflag.FlagSet) {
	flags.Uint16Var(&f.acceptPort, "accept-port", tcp.DefaultPort, "the TCP port to listen on and to dial")
	flags.Uint16Var(&f.service, "service", o2ib.DefaultPort, "the RDMA port to listen on and to dial")
	flags.IntVar(&f.template.Credits, "credits", 256, "messages in flight on each interface")
	flags.IntVar(&f.template.PeerCredits, "peer-credits", 8, "messages in flight to each peer; o2ib's queue depth")
	flags.IntVar(&f.template.ConnsPerPeer, "conns-per-peer", 1, "connections to open to each peer (tcp: bulk ones, each way)")
	flags.BoolVar(&f.template.SharedReceives, "shared-receives", false, "let o2ib connections share receive buffers, for thousands of peers")
	flags.TextVar(&f.template.Keys, "keys", o2ib.KeysAuto, "how o2ib exposes memory: `auto`, window, register, or lasting (trusted fabrics only)")
}

func (f *nodeFlags) check() error {
	if t := f.template; f.acceptPort == 0 || f.service == 0 || t.Credits < 1 || t.PeerCredits < 1 || t.ConnsPerPeer < 1 {
		return usagef("ports, credits and connection counts must be 1 or more")
	}
	return nil
}

func (f *nodeFlags) config(interfaces ...lnet.Interface) lnet.Config {
	config := lnet.Config{AcceptPort: f.acceptPort, Service: f.service}
	for _, named := range interfaces {
		i := f.template
		i.Net, i.Name, i.Addr = named.Net, named.Name, named.Addr
		config.Interfaces = append(config.Interfaces, i)
	}
	return config
}

// expandRanges lists the NIDs of each range in texts.
func expandRanges(texts ...string) (nids []nid.NID, err error) {
	for _, text := range texts {
		ranges, err := nid.ParseRanges(text)
		if err != nil {
			return nil, usageError{err}
		}
		for _, r := range ranges {
			more, err := r.Expand()
			if err != nil {
				return nil, usageError{err}
			}
			if nids = append(nids, more...); len(nids) > nid.MaxExpansion {
				return nil, usagef("more than %d NIDs: narrow the ranges", nid.MaxExpansion)
			}
		}
	}
	return nids, nil
}
