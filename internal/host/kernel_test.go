package host

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestTOS(t *testing.T) {
	modules := fstest.MapFS{"ko2iblnd/parameters/tos": {Data: []byte("106\n")}, "ksocklnd/parameters/tos": {Data: []byte("-1\n")}}
	for _, c := range []struct {
		given lnd.Setting
		kind  nid.Type
		want  string
	}{
		{lnd.Setting{}, nid.O2IB, "{106 true} the option tos of the kernel's ko2iblnd"},
		{lnd.Setting{IsSet: true}, nid.O2IB, "{0 true} as asked"},
		{lnd.Setting{}, nid.TCP, "{0 false} "},
		{lnd.Setting{}, nid.Lo, "{0 false} "},
	} {
		if tos, origin := tosIn(modules, c.given, c.kind); fmt.Sprint(tos, " ", origin) != c.want {
			t.Errorf("%v on %v gave %v %q, want %s", c.given, c.kind, tos, origin, c.want)
		}
	}
}

func TestTheKernelsNIDsCountOnlyOnItsPorts(t *testing.T) {
	sys := fstest.MapFS{
		"kernel/debug/lnet/nis":              {Data: []byte("nid status\n0@lo up\n192.0.2.1@tcp up\n192.0.2.1@o2ib up\n")},
		"module/ko2iblnd/parameters/service": {Data: []byte("7987\n")},
	}
	for _, c := range []struct {
		kind nid.Type
		port uint16
		want string
	}{{nid.TCP, 988, "[192.0.2.1@tcp]"}, {nid.TCP, 7988, "[]"}, {nid.O2IB, 7987, "[192.0.2.1@o2ib]"}, {nid.O2IB, 987, "[]"}} {
		if got, err := kernelNIDs(sys, c.kind, []uint16{c.port}); err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("%v at port %d gave %v and %v, want %s", c.kind, c.port, got, err, c.want)
		}
	}
}
