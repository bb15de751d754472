package trace

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

var (
	here  = netip.MustParseAddrPort("192.0.2.1:1023")
	there = netip.MustParseAddrPort("192.0.2.2:987")
)

func inKernel(id uint64, name string, r role) sighting {
	failure := strings.Contains(name, "ERROR") || strings.Contains(name, "REJ")
	return sighting{id: id, role: r, Line: Line{Name: name, View: Kernel, Transport: "o2ib", Src: here, Dst: there, Failure: failure}}
}

func onThread(thread uint32, s sighting) sighting {
	s.thread = thread
	return s
}

func ib(ibID uint32, name string, r role) sighting {
	s := inKernel(0, name, r)
	s.ibID, s.Src, s.Dst = ibID, netip.AddrPort{}, netip.AddrPort{}
	return s
}

func socket(port uint16, name string, r role) sighting {
	s := inKernel(1, name, r) // always at one place in memory
	s.Transport, s.Src, s.Failure = "tcp", netip.AddrPortFrom(here.Addr(), port), r&reset != 0
	return s
}

func daemon(id uint64, name string) sighting {
	return fromDaemon(lnd.Event{Transport: nid.O2IB, Conn: id, Local: here, Remote: there, Name: name, FromCM: name == "CONNECT_REQUEST" || name == "DISCONNECTED"})
}

func TestJoin(t *testing.T) {
	for name, c := range map[string]struct {
		in   []sighting
		want []string
	}{
		"ids of 0": {
			[]sighting{
				inKernel(0, "ADDR_RESOLVED", opens), inKernel(0, "ESTABLISHED", establishes), inKernel(0, "ADDR_ERROR", opens), inKernel(0, "ADDR_ERROR", opens),
				inKernel(0, "DISCONNECTED", 0), inKernel(0, "ID_DESTROYED", ends), inKernel(0, "ID_DESTROYED", ends),
			},
			[]string{"ADDR_RESOLVED ESTABLISHED DISCONNECTED = open", "ADDR_ERROR ID_DESTROYED = ADDR_ERROR", "ADDR_ERROR ID_DESTROYED = ADDR_ERROR"},
		},
		"an id is reused, also without a destroy": {
			[]sighting{
				inKernel(7, "ADDR_RESOLVED", opens), inKernel(7, "ID_DESTROYED", ends), inKernel(7, "ADDR_RESOLVED", opens), inKernel(7, "ESTABLISHED", establishes),
				inKernel(7, "ADDR_RESOLVED", opens), inKernel(7, "REJECTED", 0), inKernel(7, "ID_DESTROYED", ends), inKernel(7, "ID_DESTROYED", ends),
			},
			[]string{"ADDR_RESOLVED ID_DESTROYED = given up before it was established", "ADDR_RESOLVED ESTABLISHED = closed", "ADDR_RESOLVED REJECTED ID_DESTROYED = REJECTED", "ID_DESTROYED = closed"},
		},
		"requests from one port pair up in order": {
			[]sighting{
				inKernel(1, "CONNECT_REQUEST", opens), inKernel(2, "CONNECT_REQUEST", opens), daemon(11, "CONNECT_REQUEST"), daemon(12, "CONNECT_REQUEST"),
				inKernel(2, "REJECTED", 0), daemon(11, "ESTABLISHED"), daemon(12, "ID_DESTROYED"),
			},
			[]string{"CONNECT_REQUEST ESTABLISHED = open", "CONNECT_REQUEST REJECTED ID_DESTROYED = REJECTED"},
		},
		"older connections from one port stay apart": {
			[]sighting{inKernel(1, "DISCONNECTED", 0), inKernel(2, "DISCONNECTED", 0), daemon(12, "DISCONNECTED")},
			[]string{"DISCONNECTED = open", "DISCONNECTED = open", "DISCONNECTED = open"},
		},
		"a dial does not join another program's connection": {
			[]sighting{inKernel(1, "ADDR_RESOLVED", opens), daemon(11, "DIAL"), inKernel(2, "ADDR_ERROR", opens)},
			[]string{"ADDR_RESOLVED = open", "DIAL ADDR_ERROR = ADDR_ERROR"},
		},
		"a reject finds its connection by the thread that sent the request": {
			[]sighting{
				inKernel(1, "ADDR_RESOLVED", opens), onThread(5, inKernel(1, "REQ_SENT", leads)), onThread(6, ib(98, "REQ_SENT", hidden)), onThread(5, ib(99, "REQ_SENT", hidden)),
				onThread(6, inKernel(1, "ID_DESTROYED", ends|leads)), onThread(6, ib(98, "REJ_OF_ANOTHER", 0)), onThread(6, ib(99, "REJ_SENT", 0)),
			},
			[]string{"REJ_OF_ANOTHER = REJ_OF_ANOTHER", "ADDR_RESOLVED REQ_SENT ID_DESTROYED REJ_SENT = REJ_SENT"},
		},
		"a socket gets its port late, and is reused": {
			[]sighting{
				socket(0, "SYN_SENT", opens), socket(600, "ESTABLISHED", establishes), socket(600, "CLOSE", ends), socket(600, "RESET_SENT", reset),
				socket(0, "SYN_SENT", opens), socket(601, "ESTABLISHED", establishes), socket(601, "FIN_WAIT1", finishing), socket(601, "RESET_RECEIVED", reset), socket(601, "CLOSE", ends),
			},
			[]string{"SYN_SENT ESTABLISHED CLOSE RESET_SENT = RESET_SENT", "SYN_SENT ESTABLISHED FIN_WAIT1 RESET_RECEIVED CLOSE = closed"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			j := newJoiner(func(Line) {}, func(timeline Timeline) {
				var words []string
				for _, e := range timeline.Events {
					words = append(words, e.Name)
				}
				got = append(got, strings.Join(append(words, "=", timeline.Outcome), " "))
			})
			for i, s := range c.in {
				s.Time = time.Unix(1, int64(i))
				j.add(&s)
			}
			j.flush()
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if left := len(j.all) + len(j.ended) + len(j.byKey) + len(j.byPeer) + len(j.byIBID); left > 0 {
				t.Errorf("%d entries are left, want none", left)
			}
		})
	}
}

func TestTracerOrdersBoundsAndCountsLosses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var feed Feed
		inbox, unsubscribe := feed.Subscribe()
		defer unsubscribe()
		lost, timelines := 0, make(chan Timeline, 10)
		tracer := NewTracer(nil, inbox, func(e Line) { lost += e.Count }, func(t Timeline) { timelines <- t })
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- tracer.Run(ctx) }()
		publish := func(conn uint64, name string, ago time.Duration) {
			feed.Publish(lnd.Event{Time: time.Now().Add(-ago), Transport: nid.O2IB, Conn: conn, Local: here, Remote: there, Name: name, Failure: name == lnd.EventFailure})
		}

		publish(1, lnd.EventFailure, 0)
		time.Sleep(2 * Period)
		publish(1, lnd.EventDial, 3*Period)
		publish(1, lnd.EventDestroyed, 0)
		if got := <-timelines; len(got.Events) != 3 || got.Events[0].Name != lnd.EventDial || got.Events[1].StepMicros != Period.Microseconds() || !got.Failed {
			t.Errorf("got %+v, want a failure of 3 events: the dial, and the next a period later", got)
		}

		time.Sleep(Period / 2) // between two reads
		for range inboxSize + 5 {
			publish(2, "RETRANSMIT", 0)
		}
		if got := <-timelines; len(got.Events) != maxTimeline || got.Omitted != inboxSize-maxTimeline || lost != 5 {
			t.Errorf("%d events, %d omitted, %d lost; want %d, %d, 5", len(got.Events), got.Omitted, lost, maxTimeline, inboxSize-maxTimeline)
		}
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
}

func TestHistoryIsBounded(t *testing.T) {
	var h History
	number := 0
	add := func(peer netip.Addr, view View, failed bool) {
		number++
		h.Add(Timeline{Conn: number, Dst: netip.AddrPortFrom(peer, 987), Failed: failed, Events: []Line{{View: view}}})
	}
	add(here.Addr(), Daemon, true)
	add(here.Addr(), Daemon, false)
	add(here.Addr(), Kernel, true) // another program's
	for range 1000 {
		add(there.Addr(), Daemon, true)
	}
	if list := h.List(); len(list) != 1+historyPerPeer || list[0].Conn != 1 || list[historyPerPeer].Conn != number {
		t.Errorf("got %+v, want connection 1 and the last %d of the other peer", list, historyPerPeer)
	}
	for peer := there.Addr(); number < 3000; peer = peer.Next() {
		add(peer, Daemon, true)
	}
	if got := len(h.List()); got != historySize {
		t.Errorf("%d timelines, want %d", got, historySize)
	}
}

// tcp_send_reset has had bare ports, and since Linux 6.10 sockaddrs.
func TestBothFormsOfAddress(t *testing.T) {
	layout := func(fields ...string) (text string) {
		offset := commonSize
		for _, f := range fields {
			var size int
			_, _ = fmt.Sscanf(f[strings.LastIndex(f, " ")+1:], "%d", &size)
			text += fmt.Sprintf("\tfield:__u8 %s;\toffset:%d;\tsize:%d;\tsigned:0;\n", strings.Fields(f)[0], offset, size)
			offset += size
		}
		return text
	}
	mapped := func(a netip.AddrPort) []byte { return netip.AddrFrom16(a.Addr().As16()).AsSlice() }
	sockaddr := func(a netip.AddrPort) []byte {
		family := binary.NativeEndian.AppendUint16(nil, unix.AF_INET)
		return slices.Concat(binary.BigEndian.AppendUint16(family, a.Port()), a.Addr().AsSlice(), make([]byte, 20))
	}
	ports := binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, here.Port()), there.Port())
	for text, data := range map[string][]byte{
		layout("sport 2", "dport 2", "saddr[4] 4", "saddr_v6[16] 16", "daddr_v6[16] 16"): slices.Concat(ports, make([]byte, 4), mapped(here), mapped(there)),
		layout("saddr[sizeof(struct_sockaddr_in6)] 28", "daddr[28] 28"):                  slices.Concat(sockaddr(here), sockaddr(there)),
	} {
		f, err := parseFormat(text, []string{"saddr"})
		data = append(make([]byte, commonSize), data...)
		if src, dst := (record{f, data}).addresses(); err != nil || src != here || dst != there || f.size != len(data) {
			t.Errorf("%v to %v, %d bytes, %v; want %v to %v, %d bytes from:\n%s", src, dst, f.size, err, here, there, len(data), text)
		}
		if src, _ := (record{f, data[:commonSize+1]}).addresses(); src.IsValid() {
			t.Errorf("%v from a short record, want no address", src)
		}
		if _, err := parseFormat(text, []string{"skaddr"}); err == nil {
			t.Error("a missing field passes")
		}
	}
}

func TestTheClockIgnoresSlowReadingsAndFollowsSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c clock
		first := time.Now().Add(-time.Hour)
		for _, step := range []struct{ moved, want time.Duration }{{0, 0}, {time.Millisecond, 0}, {time.Minute, time.Minute}} {
			readings := 0
			c.set(func() time.Duration {
				up := time.Since(first) - step.moved
				readings++
				if readings%3 == 1 {
					time.Sleep(4 * time.Millisecond)
				}
				return up
			})
			if got := c.boot.Sub(first); got != step.want {
				t.Errorf("after a step of %v the clock has moved by %v, want %v", step.moved, got, step.want)
			}
		}
	})
}
