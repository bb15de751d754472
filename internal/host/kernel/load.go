package kernel

// The tables in debugfs that say how busy the kernel's LNet is.

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

// Counters are the kernel's totals. Its counts of messages have 32 bits, and wrap.
type Counters struct {
	Active, Errors                                      uint64
	Sent, Received, Routed, Dropped                     uint64
	SentBytes, ReceivedBytes, RoutedBytes, DroppedBytes uint64
}

// Load holds the kernel's counters and credits.
type Load struct {
	Counters
	// Partial says that debugfs is closed, so there are no credits, pools or peers.
	Partial bool
	// NIs has 0@lo too, since [Device.LocalMessages] goes by the place in this list.
	NIs    []NI
	Routes []localnode.GatewayRoute
	// Pools are a router's tiny, small and large buffers, or empty.
	Pools []credits.Level
}

// ErrNotRunning says that there is nothing to read.
var ErrNotRunning = errors.New("the kernel's LNet is not loaded, or not configured")

// Load reads the counters, whichever network namespace the kernel's LNet is in.
func (h Host) Load() (l Load, err error) {
	read := map[string][][]string{}
	for _, name := range []string{"stats", "nis", "routes", "buffers"} {
		read[name], err = h.table(name)
		if !h.HasLNet() || (errors.Is(err, fs.ErrNotExist) && h.has(tables)) {
			return l, ErrNotRunning
		}
		if h.asksInstead(err) {
			if asked, err := h.askForLoad(); err == nil {
				return asked, nil
			}
		}
		if errors.Is(err, ErrWedged) {
			return l, err
		}
		if err != nil {
			return l, fmt.Errorf("cannot read the kernel's LNet: %w; that needs root or CAP_DAC_READ_SEARCH, and debugfs at /sys/kernel/debug", err)
		}
	}
	var highest uint64
	fields := []*uint64{&l.Active, &highest, &l.Errors, &l.Sent, &l.Received, &l.Routed, &l.Dropped, &l.SentBytes, &l.ReceivedBytes, &l.RoutedBytes, &l.DroppedBytes}
	words := slices.Concat(read["stats"]...)
	if len(words) < len(fields) {
		return l, fmt.Errorf("the kernel's LNet has %d counters, and not the %d that lnetd knows", len(words), len(fields))
	}
	for i, field := range fields {
		*field, _ = strconv.ParseUint(words[i], 10, 64)
	}
	l.NIs, l.Routes, l.Pools = parseNIs(read["nis"]), parseRoutes(read["routes"]), parsePools(read["buffers"])
	return l, nil
}

func (h Host) askForLoad() (Load, error) {
	node, nodeErr := h.Node()
	counters, err := h.Counters()
	l := Load{Counters: counters, Partial: true, NIs: []NI{{NI: localnode.NI{NID: nid.Loopback()}}}, Routes: node.Routes}
	for _, ni := range node.NIs {
		l.NIs = append(l.NIs, NI{NI: ni})
	}
	return l, errors.Join(nodeErr, err)
}

// addLevel adds words that say: max, available, min.
func addLevel(level *credits.Level, words ...string) {
	for i, field := range []*int{&level.Max, &level.Available, &level.Min} {
		count, _ := strconv.Atoi(words[i])
		*field += count
	}
}

// parsePools reads a heading, and then rows of: pages count credits min. Each pool has one for each CPU partition.
func parsePools(rows [][]string) (pools []credits.Level) {
	pages := ""
	for _, row := range rows[min(1, len(rows)):] {
		if len(row) != 4 {
			continue
		}
		if row[0] != pages {
			pages, pools = row[0], append(pools, credits.Level{})
		}
		addLevel(&pools[len(pools)-1], row[1:]...)
	}
	return pools
}
