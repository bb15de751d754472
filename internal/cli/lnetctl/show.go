package lnetctl

import (
	"context"
	"strconv"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
)

// What lnetctl's levels of detail add, and the level of 'export --backup'.
const (
	levelBackup   = -1
	levelCounters = 1
	levelHealth   = 2
	levelState    = 3
	levelRules    = 4
)

func (a *app) describe(ctx context.Context) (control.Description, error) {
	return cmdline.Ask(ctx, a.App, control.Describe, struct{}{})
}

func valuesOf(values config.Values, names ...string) (fields []entry) {
	for _, name := range names {
		fields = append(fields, scalar(name, values[name]))
	}
	return fields
}

func trafficTotals(t lnet.Traffic) entry {
	return mapping("statistics", scalar("send_count", t.Sent.Total()), scalar("recv_count", t.Received.Total()), scalar("drop_count", t.Dropped.Total()))
}

func trafficByType(t lnet.Traffic) []entry {
	byType := func(key string, c lnet.Counts) entry {
		// No LNet of this century sends a HELLO message.
		return mapping(key, scalar("put", c.Put), scalar("get", c.Get), scalar("reply", c.Reply), scalar("ack", c.Ack), scalar("hello", 0))
	}
	return []entry{byType("sent_stats", t.Sent), byType("received_stats", t.Received), byType("dropped_stats", t.Dropped)}
}

func ruleInfo(p lnet.Priorities, more ...entry) entry {
	return mapping("udsp info", append([]entry{scalar("net priority", p.Net), scalar("nid priority", p.NID)}, more...)...)
}

func numbered[T any](prefix string, values ...T) (fields []entry) {
	for i, v := range values {
		fields = append(fields, scalar(prefix+strconv.Itoa(i), v))
	}
	return fields
}
