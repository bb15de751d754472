package wire_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

var (
	four = nid.MustParse("192.0.2.1@o2ib")
	six  = nid.MustParse("2001:db8::1@tcp")
)

func unhex(text string) []byte {
	b, _ := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	return b
}

func TestBothChecksumsAndByteOrdersAreAccepted(t *testing.T) {
	const ends = "010200c000000500 0100000000000600 020200c000000500 0000000000000000 0800010100100000"
	for text, valid := range map[string]bool{
		"911be90b1200c000 38000000 7a014657" + ends: true,
		"911be90b1200c000 38000000 7b11c608" + ends: true,
		"911be90b1200c000 38000000 7b11c609" + ends: false,
		"0be91b910012c000 00000038 00000000 00050000c0000201 0006000000000001 00050000c0000202 0000000000000000 0008010100001000": true,
	} {
		var m wire.IBMessage
		if err := m.Parse(unhex(text)); (err == nil) != valid || valid && (m.Src.NID != four || m.Limits != wire.IBLimits{Depth: 8, Fragments: 257, MessageSize: 4096}) {
			t.Errorf("%s gave %+v, %v; want valid: %v", text, m, err, valid)
		}
	}
}

func TestPingBuffersWithIPv6AndForeignNIDs(t *testing.T) {
	want := wire.Ping{Features: 0x1E, PID: wire.DefaultPID, Sequence: 3, NIs: []wire.PingNI{{six, true}, {four, false}, {nid.MustParse("17@kfi"), true}}}
	b := want.Bytes()
	if got, err := wire.ParsePing(b); err != nil || !reflect.DeepEqual(got, want) || len(b) != 16+3*16+24 || b[4] != 0x7E {
		t.Errorf("%x gave %+v, %v; want %+v", b, got, err, want)
	}
	if _, err := wire.ParsePing(b[:len(b)-1]); !errors.Is(err, wire.ErrPingCut) {
		t.Errorf("a cut buffer gave %v, want ErrPingCut", err)
	}
}

func TestRequestsThatCrashStockNodesAreRefused(t *testing.T) {
	good := wire.BRW{Direction: wire.Write, Check: wire.CheckFull, Length: 4096}
	for name, change := range map[string]func(*wire.Selftest){
		"":                  func(*wire.Selftest) {},
		"odd length":        func(m *wire.Selftest) { m.BRW.Length = 4100 },
		"length 0":          func(m *wire.Selftest) { m.BRW.Length = 0 },
		"too long":          func(m *wire.Selftest) { m.BRW.Length = wire.MTU + 8 },
		"bad direction":     func(m *wire.Selftest) { m.BRW.Direction = 3 },
		"check discard":     func(m *wire.Selftest) { m.BRW.Check = wire.CheckDiscard },
		"legacy, not pages": func(m *wire.Selftest) { m.Features, m.BRW.Length = 0, 8 },
		"features or offset": func(m *wire.Selftest) {
			m.BRW.Offset = 8
			if m.Service == wire.ServiceBRW {
				m.Features = 3
			}
		},
	} {
		for _, service := range []wire.Service{wire.ServiceBRW, wire.ServiceAddTest} {
			m := wire.Selftest{Version: 1, Service: service, Features: 1, BRW: good, Test: wire.Test{Service: wire.ServiceBRW, Client: true, Destinations: 1}}
			change(&m)
			var b [wire.SelftestSize]byte
			m.Put(&b)
			if err := wire.ScreenSelftest(service.Portal(), b[:]); (err == nil) != (name == "") {
				t.Errorf("%q in service %d gave %v, want an error for every change and none without", name, service, err)
			}
		}
	}
}

func FuzzIBMessage(f *testing.F) {
	for _, kind := range []wire.IBType{wire.ConnReq, wire.Noop, wire.Immediate, wire.PutReq, wire.PutAck, wire.PutDone, wire.GetReq} {
		m := wire.IBMessage{Version: wire.IBVersion, Type: kind, Src: wire.IBEnd{NID: four}, Header: wire.Header{Type: wire.Get}, Fragments: []wire.Fragment{{Addr: 1, Length: 2}}}
		f.Add(m.Bytes())
	}
	f.Add(wire.Reject{Version: wire.IBVersion, Reason: wire.RejectDepth}.Bytes())
	f.Fuzz(func(t *testing.T, b []byte) {
		if r, ok := wire.ParseReject(b); ok {
			if again, _ := wire.ParseReject(r.Bytes()); again != r {
				t.Errorf("%+v became %+v, want it unchanged by a round trip", r, again)
			}
		}
		var m, again wire.IBMessage
		if m.Parse(b) == nil && (again.Parse(m.Bytes()) != nil || !bytes.Equal(again.Bytes(), m.Bytes())) {
			t.Errorf("%+v became %+v, want it unchanged by a round trip", m, again)
		}
	})
}

func FuzzTCP(f *testing.F) {
	for _, version := range []uint32{wire.HelloShort, wire.HelloLarge} {
		f.Add((&wire.Hello{Version: version, Src: wire.Process{NID: four}}).Append(nil))
	}
	f.Add(wire.AppendRequest(nil, six))
	f.Add(make([]byte, 96))
	f.Fuzz(func(t *testing.T, b []byte) {
		if target, err := wire.ReadRequest(bytes.NewReader(b)); err == nil {
			if _, err := wire.ReadRequest(bytes.NewReader(wire.AppendRequest(nil, target))); err != nil {
				t.Errorf("reading a written request gave %v, want no error", err)
			}
		}
		if hello, err := wire.ReadHello(bytes.NewReader(b)); err == nil {
			if again, err := wire.ReadHello(bytes.NewReader(hello.Append(nil))); err != nil || again.Src != hello.Src || again.Type != hello.Type {
				t.Errorf("%+v became %+v, %v; want it unchanged by a round trip", hello, again, err)
			}
		}
		for _, form := range []wire.Form{wire.Short, wire.Large} {
			var h wire.Header
			if len(b) >= form.HeaderSize() && form.ParseHeader(b, &h) == nil && h.Length > wire.MTU {
				t.Errorf("a payload of %d bytes was accepted, want at most the MTU", h.Length)
			}
		}
	})
}

func FuzzPing(f *testing.F) {
	f.Add((&wire.Ping{Features: 0x1E, NIs: []wire.PingNI{{six, true}, {four, true}}}).Bytes())
	f.Fuzz(func(t *testing.T, b []byte) {
		p, _ := wire.ParsePing(b)
		for _, ni := range p.NIs {
			if !ni.NID.IsValid() {
				t.Errorf("the buffer lists %v, want only valid NIDs", ni.NID)
			}
		}
	})
}

func FuzzSelftest(f *testing.F) {
	for service := range wire.Service(13) {
		var b [wire.SelftestSize]byte
		(&wire.Selftest{Service: service, IsReply: service%2 == 0, Test: wire.Test{Service: wire.ServiceBRW}}).Put(&b)
		f.Add(b[:])
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var (
			b        [wire.SelftestSize]byte
			m, again wire.Selftest
		)
		copy(b[:], input)
		if m.Parse(&b) != nil {
			return
		}
		m.Order = wire.LittleEndian
		m.Put(&b)
		if again.Parse(&b) != nil || again != m {
			t.Errorf("%+v became %+v, want it unchanged by a round trip", m, again)
		}
	})
}
