package config

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func TestImportingRoutesIsLinear(t *testing.T) {
	host, err := ParseHost("eth0=192.0.2.10/24")
	if err != nil {
		t.Fatal(err)
	}
	bytesPerRoute := func(count int) uint64 {
		var text strings.Builder
		text.WriteString("net: [{net type: tcp, interfaces: eth0}]\nroute:\n")
		for i := range count {
			fmt.Fprintf(&text, "- {net: tcp%d, gateway: 10.0.%d.%d@tcp, priority: 1}\n", 1+i%10, i/256, i%256)
		}
		file, err := loadFile("lnet.conf", strings.NewReader(text.String()))
		var before, after runtime.MemStats
		var state State
		runtime.ReadMemStats(&before)
		document, report := Read(NoLookup, file)
		report.Merge(state.Apply(Change{Verb: Add, Document: document}, host))
		routes := state.Summary(host).Routes
		runtime.ReadMemStats(&after)
		if err := errors.Join(err, report.Err()); err != nil || len(routes) != count {
			t.Fatalf("got %d routes and %v, want %d", len(routes), err, count)
		}
		return (after.TotalAlloc - before.TotalAlloc) / uint64(count)
	}
	if few, many := bytesPerRoute(1000), bytesPerRoute(10_000); many > 2*few {
		t.Errorf("each of 10,000 routes allocates %d bytes, want about the %d of each of 1,000", many, few)
	}
}
