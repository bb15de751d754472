package why

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

func TestALinkThatWorksIsNotBlamedThoughLNetCallsItsInterfaceDown(t *testing.T) {
	cut := &activity.Sample{Interfaces: []activity.InterfaceSample{{NID: nid.MustParse(clientNID)}}}
	mended := &activity.Sample{Interfaces: []activity.InterfaceSample{{NID: nid.MustParse(clientNID), LinkUp: true}}}
	for name, c := range map[string]struct {
		before, now *activity.Sample
		want        string
	}{
		"its return":        {cut, mended, "link_up"},
		"a first look":      {nil, mended, ""},
		"a second cut":      {mended, cut, "link_down"},
		"a first look, cut": {nil, cut, "link_down"},
	} {
		got := ""
		for _, found := range changes(c.before, c.now) {
			got += changeKinds[found.sign]
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestChanges(t *testing.T) {
	sample := func(change func(*activity.Sample)) *activity.Sample {
		s := &activity.Sample{
			Interfaces: []activity.InterfaceSample{{NID: nid.MustParse(clientNID), Up: true, Packets: 1e6, Lost: 9000}},
			Routes:     []activity.RouteSample{{Gateway: nid.MustParse(router), Up: true}},
			Peers:      []activity.Peer{{NID: nid.MustParse(router), Traffic: new(activity.Traffic), Failures: 7}},
		}
		change(s)
		return s
	}
	sound := sample(func(*activity.Sample) {})
	for want, now := range map[string]*activity.Sample{
		"[]":           sound,
		"[] a few":     sample(func(s *activity.Sample) { s.Interfaces[0].Packets, s.Interfaces[0].Lost = 2e6, 9100 }),
		"[loss]":       sample(func(s *activity.Sample) { s.Interfaces[0].Packets, s.Interfaces[0].Lost = 1.01e6, 9100 }),
		"[] dead peer": sample(func(s *activity.Sample) { s.Peers[0].Segments, s.Peers[0].Retransmits = 100, 9 }),
		"[loss] on tcp": sample(func(s *activity.Sample) {
			s.Peers[0].Segments, s.Peers[0].Retransmits, s.Peers[0].Traffic.Received.Messages = 100, 9, 1
		}),
		"[link_down]":   sample(func(s *activity.Sample) { s.Interfaces[0].Up = false }),
		"[route_down]":  sample(func(s *activity.Sample) { s.Routes[0].Up = false }),
		"[undelivered]": sample(func(s *activity.Sample) { s.Peers[0].Failures++ }),
	} {
		var kinds []string
		for _, c := range changes(sound, now) {
			kinds = append(kinds, changeKinds[c.sign])
		}
		if !strings.HasPrefix(want, fmt.Sprint(kinds)) {
			t.Errorf("got %v, want %s", kinds, want)
		}
	}
	if clues := changes(nil, sound); len(clues) > 0 {
		t.Errorf("old counts are no fault, but gave %+v", clues)
	}
}

func TestAStalledSegment(t *testing.T) {
	second := func(n int64) time.Time { return time.Unix(n, 0) }
	sample := func(earlier, latest, otherAcked int64) *activity.Sample {
		stall := &activity.Stall{Earlier: second(earlier), Latest: second(latest), OtherAcked: second(otherAcked)}
		return &activity.Sample{Peers: []activity.Peer{{NID: nid.MustParse(router), Stall: stall}}}
	}
	for name, c := range map[string]struct {
		before, now *activity.Sample
		want        int
	}{
		"a cut":                           {sample(10, 14, 1), sample(14, 22, 1), 0},
		"a cut that has been mended":      {sample(14, 22, 23), sample(14, 22, 25), 0},
		"small data passed between tries": {nil, sample(14, 22, 20), 1},
		"and goes on passing":             {sample(10, 14, 21), sample(14, 22, 23), 1},
	} {
		if clues := changes(c.before, c.now); len(clues) != c.want {
			t.Errorf("%s: got %+v, want %d", name, clues, c.want)
		}
	}
}

type fakeLog []kernel.LogLine

func (l fakeLog) Read() ([]kernel.LogLine, error) { return l, nil }
func (fakeLog) Close() error                      { return nil }

type mute struct{ kernel.Device }

func (mute) LocalHealth(nid.NID) (int, error)           { return 0, fs.ErrPermission }
func (mute) LocalMessages(int) (kernel.Messages, error) { return kernel.Messages{}, fs.ErrPermission }

// client has the given states in its one target's history, a minute apart and up to now.
func client(log fakeLog, states ...string) kernel.Host {
	const osc, lnet = "proc/fs/lustre/osc/demo-OST0000-osc-ffff/", "sys/kernel/debug/lnet/"
	files, history := fstest.MapFS{}, ""
	for i, state := range states {
		history += fmt.Sprintf(" - [ %d, %s ]\n", time.Now().Add(time.Duration(i-len(states))*time.Minute).Unix(), state)
	}
	for name, text := range map[string]string{
		"sys/module/lnet/refcnt": "", lnet + "stats": "0 0 0 0 0 0 0 0 0 0 0", lnet + "nis": "", lnet + "routes": "", lnet + "buffers": "", lnet + "peers": "",
		osc + "state": history, osc + "import": "target: demo-OST0000_UUID\nstate: " + states[len(states)-1] + "\ncurrent_connection: \"" + oss1 + "\"\n",
	} {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return kernel.Host{Files: files, Device: mute{}, HasAddress: func(netip.Addr) bool { return true }, OpenLog: func() (kernel.Log, error) { return log, nil }}
}

func TestAHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ask := func(h kernel.Host, wantBlind string, want ...string) {
			t.Helper()
			q := NewInquiry(time.Now())
			blind, err := q.ReadHost(t.Context(), Host{Name: "c1", Kernel: h, From: time.Now().Add(-time.Hour)})
			if got := fmt.Sprint(errors.Join(append(blind, err)...)); !strings.Contains(got, wantBlind) {
				t.Errorf("got %s, want %s", got, wantBlind)
			}
			wantIncidents(t, q.Incidents(), want...)
		}
		ask(client(nil, "CONNECTING", "DISCONN", "FULL", "CONNECTING", "IDLE"), "nil")
		ask(client(nil, "FULL", "DISCONN", "CONNECTING", "EVICTED", "FULL"), "nil", "eviction/unknown c1 "+oss1)
		ask(client(nil, "FULL", "DISCONN"), "nil", "timeout/unknown c1 "+oss1)
		ask(client(fakeLog{{Time: time.Now(), Number: 500, Text: "calm"}}, "FULL"), "goes back only to")
		ask(kernel.Host{Files: fstest.MapFS{}, OpenLog: func() (kernel.Log, error) { return nil, fs.ErrPermission }}, "not loaded")
	})
}

// Users keep recordings, so this one must always open.
func TestARecordingOfVersion1(t *testing.T) {
	const events = `
{"version":1,"time":"2027-01-02T03:00:00Z","host":"c1","change":{"kind":"loss","interface":"192.0.2.50@o2ib","text":"gaps"}}
{"version":1,"time":"2027-01-02T04:00:00Z","host":"c1","change":{"kind":"route_down","found":true,"peer":"198.51.100.7@tcp","net":"o2ib","text":"down"}}
{"version":1,"time":"2027-01-02T03:59:55Z","host":"c1","connection":{"time":"2027-01-02T03:59:55Z","transport":2,"local":"","remote":"198.51.100.7:988","name":"KERNEL_FAILURE","reason":"reset"}}
{"version":1,"time":"2027-01-02T04:30:00Z","host":"c1","connection":{"time":"2027-01-02T04:30:00Z","transport":2,"local":"","remote":"198.51.100.7:988","name":"KERNEL_FAILURE","reason":"reset"}}
{"version":1,"time":"2027-01-02T05:00:00Z","host":"c1","log":{"time":"2027-01-02T05:00:00Z","boot":"b","number":7,"text":"Lustre: demo-OST0000: was evicted by"}}
{"version":1,"time":"2027-01-02T06:00:00Z","host":"c1","connection":{"time":"2027-01-02T06:00:00Z","transport":2,"local":"","remote":"192.0.2.1:988","name":"dial"}}
`
	folder, q := t.TempDir(), NewInquiry(time.Now())
	if err := errors.Join(os.WriteFile(folder+"/events.jsonl", []byte(events), 0o600), q.ReadRecording(folder)); err != nil || q.Damaged > 0 {
		t.Fatalf("got %v, and %d damaged entries", err, q.Damaged)
	}
	incidents := q.Incidents()
	wantIncidents(t, incidents, "loss/network c1 -: the rail of "+clientNID, "route/router c1 "+router, "eviction/unknown c1")
	if got := incidents[1].Evidence; len(got) != 2 || !strings.HasSuffix(got[0], "a connection with 198.51.100.7 on tcp failed: reset") {
		t.Errorf("want the connection that failed just before the route, and no other, in %q", got)
	}
}
