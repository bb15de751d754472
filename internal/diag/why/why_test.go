package why

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// The lines keep only the words that lnetd matches.
const (
	oss1, oss2, router = "192.0.2.1@o2ib", "192.0.2.2@o2ib", "198.51.100.7@tcp"
	clientNID          = "192.0.2.50@o2ib"
)

var threeOClock = time.Date(2027, 1, 2, 3, 0, 0, 0, time.UTC)

func timedOut(op, ost int, server string) string {
	return fmt.Sprintf("Lustre: 9:0:(client.c:1:f()) @@@ has timed out for slow reply: [sent 1/real 1] req@ffff8881 x1/t0(0) o%d->demo-OST%04x-osc-ffff@%s:6/4", op, ost, server)
}

func wasLost(ost int, server string) string {
	return fmt.Sprintf("Lustre: demo-OST%04x-osc-ffff: (at %s) was lost", ost, server)
}

func cameBack(ost int, server string) string {
	return fmt.Sprintf("Lustre: demo-OST%04x-osc-ffff: Connection restored to (at %s)", ost, server)
}

func route(change string) string {
	return "LNetError: 9:0:(lib-lnet.h:1:f()) route to o2ib through " + router + " from " + change
}

const (
	wasEvicted = "LustreError: 167-0: demo-OST0000-osc-ffff: was evicted by demo-OST0000"
	lockTimer  = "LustreError: 9:0:(a.c:1:f()) ### callback timer expired: client at " + clientNID + "  ns: filter-demo-OST0000_UUID lock: 0"
	rdmaLate   = "LNetError: 9:0:(a.c:1:f()) Timed out RDMA with " + oss1 + " (3)"
)

// at returns lines of syslog, so many seconds after three.
func at(second int, host string, messages ...string) (text string) {
	for _, message := range messages {
		text += fmt.Sprintf("%s %s kernel: %s\n", threeOClock.Add(time.Duration(second)*time.Second).Format(time.Stamp), host, message)
	}
	return text
}

func outage(second int, host string, ost int, server string) string {
	return at(second, host, timedOut(400, ost, server), wasLost(ost, server)) + at(second+40, host, cameBack(ost, server))
}

func hiccup(second, op int, also ...string) string {
	return at(second, "c1", append(also, timedOut(op, 0, oss1), wasLost(0, oss1), cameBack(0, oss1))...)
}

// stuck is an outage in which a write fails, with the small requests that wait behind it.
func stuck(second, xid int) string {
	return at(second, "c1", strings.Replace(timedOut(4, 0, oss1), " x1/", fmt.Sprintf(" x%d/", xid), 1), rdmaLate) + outage(second, "c1", 0, oss1)
}

func onHosts(count int, lines func(host string) string) (text string) {
	for i := range count {
		text += lines(fmt.Sprint("c", i))
	}
	return text
}

func inquire(t *testing.T, logs ...string) *Inquiry {
	t.Helper()
	q := NewInquiry(threeOClock.Add(5 * time.Hour))
	for i, log := range logs {
		if err := q.ReadLog(t.Context(), strings.NewReader(log), fmt.Sprint("file", i)); err != nil {
			t.Fatal(err)
		}
	}
	return q
}

// gist has a line for each incident.
func gist(incidents []Incident) (lines []string) {
	for _, i := range incidents {
		lines = append(lines, fmt.Sprintf("%s/%s %s %s: %s", i.Kind, i.Where, i.Host, nameOr(i.Peer, "-"), i.Cause))
	}
	return lines
}

func wantIncidents(t *testing.T, incidents []Incident, want ...string) {
	t.Helper()
	got := gist(incidents)
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || !strings.HasPrefix(got[i], want[i]) {
			t.Fatalf("got:\n%s\nwant these beginnings:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}

func TestIncidents(t *testing.T) {
	const silentOSS1 = "timeout/unknown c1 " + oss1 + ": unknown: " + oss1 + " did not answer"
	for name, c := range map[string][]string{
		"a calm log":                                  {at(0, "c1", "Lustre: Mounted demo-client", cameBack(0, oss1), "mlx5_core 0000:3b:00.1 ens1f1: Link down")},
		"one end cannot tell":                         {outage(0, "c1", 0, oss1), silentOSS1},
		"two outages":                                 {outage(0, "c1", 0, oss1) + outage(100, "c1", 0, oss1), silentOSS1, silentOSS1},
		"one host loses two servers":                  {outage(0, "c1", 0, oss1) + outage(5, "c1", 1, oss2), "timeout/unknown c1 " + oss1 + ": unknown: c1 lost several servers"},
		"many lose one server":                        {onHosts(212, func(h string) string { return outage(0, h, 0, oss1) }), "timeout/server c0 " + oss1 + ": 212 hosts lost " + oss1},
		"many lose it, hours apart":                   {outage(0, "c1", 0, oss1) + outage(7200, "c2", 0, oss1), silentOSS1, "timeout/unknown c2"},
		"many lose many":                              {onHosts(9, func(h string) string { return outage(0, h, 0, oss1) + outage(1, h, 1, oss2) }), "timeout/unknown c0 " + oss1 + ": unknown: 9 hosts lost the same servers"},
		"one of them loses another":                   {onHosts(9, func(h string) string { return outage(0, h, 0, oss1) }) + outage(1, "c3", 1, oss2), "timeout/server c0 " + oss1, "timeout/unknown c3 " + oss2},
		"a frozen service":                            {hiccup(0, 101) + hiccup(60, 101), "timeout/server c1 " + oss1 + ": the server"},
		"once proves nothing":                         {hiccup(0, 101), silentOSS1},
		"a wrong MTU":                                 {hiccup(0, 4, rdmaLate) + hiccup(60, 4), "timeout/network c1 " + oss1 + ": large transfers"},
		"a wrong MTU that blocks all for a while":     {stuck(0, 7) + stuck(60, 7) + stuck(120, 7), "timeout/network c1 " + oss1 + ": large transfers"},
		"a router that may only flap":                 {stuck(0, 7) + stuck(60, 7) + at(110, "c1", route("up to down")) + stuck(120, 7), "route/unknown"},
		"a router that is not logged as down":         {at(0, "c1", "LNetError: no route to "+oss1, "LNet: 1 peer NIs in recovery: "+router) + outage(0, "c1", 0, oss1), "route/router c1 " + router},
		"a lost route is no wrong setting":            {at(0, "c1", "LNetError: no route to "+oss1) + outage(0, "c1", 0, oss1), "route/unknown c1 " + oss1},
		"outages under a steady load":                 {stuck(0, 7) + stuck(60, 8) + stuck(120, 9), silentOSS1, silentOSS1, silentOSS1},
		"one write in two outages":                    {stuck(0, 7) + stuck(60, 7), silentOSS1},
		"one write in one long outage":                {strings.Repeat(at(0, "c1", timedOut(4, 0, oss1), wasLost(0, oss1), rdmaLate), 5), silentOSS1},
		"slow disks, three times":                     {hiccup(0, 4) + hiccup(60, 4) + hiccup(120, 4), "timeout/unknown c1 " + oss1 + ": unknown: a read or write"},
		"slow disks look like it":                     {hiccup(0, 4) + hiccup(60, 4), "timeout/unknown c1 " + oss1 + ": unknown: a read or write"},
		"two targets are still once":                  {hiccup(0, 101) + at(1, "c1", wasLost(1, oss1), cameBack(1, oss1)), silentOSS1},
		"a late read may be the network":              {at(0, "oss", "Lustre: longer than estimated req@f o3->u@"+clientNID), "timeout/unknown oss " + clientNID},
		"a late lookup is not":                        {at(0, "oss", "Lustre: longer than estimated req@f o101->u@"+clientNID), "timeout/server oss " + clientNID},
		"a new handle is no restart":                  {at(0, "c1", "Lustre: Evicted from demo-OST0000_UUID (at "+oss1+") after server handle"), "eviction/unknown c1"},
		"a flapping route":                            {at(0, "c1", route("up to down")) + at(5, "c1", route("down to up")) + at(90, "c1", route("up to down")), "route/router"},
		"an administrator explains nothing earlier":   {at(0, "oss", "Lustre: Client u (at "+clientNID+") reconnecting") + at(60, "oss", "Lustre: u (at "+clientNID+") by administrative request"), "timeout/unknown", "eviction/administrator"},
		"a mistyped ping is no part of an outage":     {outage(0, "c1", 0, oss1) + at(9, "c1", "LNetError: peer 203.0.113.1@tcp7 has no available nets"), silentOSS1, "route/settings"},
		"a link that LNet may not use":                {at(0, "c1", "e1000e: eno2 NIC Link is Down") + outage(20, "c1", 0, oss1), "link/unknown c1"},
		"a timeout that comes after the link is back": {at(0, "c1", "eth0: link down") + at(20, "c1", "eth0: link up") + outage(55, "c1", 0, oss1), "link/host c1"},
		"a failover":                                  {at(0, "c1", wasLost(0, oss1)) + at(90, "c1", cameBack(0, oss2)), "restart/server c1 " + oss1 + ": the targets"},
		"the host's own link":                         {at(0, "c1", "mlx5_core 0000:3b:00.0 ib0: Link down") + outage(20, "c1", 0, oss1), "link/host c1 " + oss1 + ": the link of ib0"},
		"a link that was long mended":                 {at(0, "c1", "e1000e: eth0 NIC Link is Down") + at(5, "c1", "e1000e: eth0 NIC Link is Up") + outage(100, "c1", 0, oss1), silentOSS1},
		"a switch":                                    {onHosts(3, func(h string) string { return at(0, h, "LNetError: Fatal device error for NI "+clientNID) }), "link/network c0 -: 3 hosts lost a link"},
		"a router": {
			onHosts(212, func(h string) string {
				if h == "c7" { // its kernel has held the line back
					return outage(0, h, 0, oss1)
				}
				return at(0, h, wasLost(0, oss1), wasLost(1, oss2)) + at(60, h, route("up to down"))
			}),
			"route/router c0 " + router + ": 212 hosts lost the nodes behind " + router,
		},
		"a route to another net":   {at(0, "c1", route("up to down")) + outage(5, "c1", 0, "192.0.2.1@o2ib1"), "route/router", "timeout/unknown"},
		"an eviction, the client":  {at(0, "c1", wasLost(0, oss1), wasEvicted, cameBack(0, oss1)), "eviction/unknown c1 " + oss1 + ": unknown: the server evicted c1, and only"},
		"an eviction, the server":  {at(0, "oss", lockTimer), "eviction/unknown oss " + clientNID + ": the server evicted " + clientNID + " because it did not give back"},
		"an eviction, both ends":   {at(0, "oss", lockTimer) + at(30, "c1", wasLost(0, oss1), wasEvicted), "eviction/unknown oss " + clientNID},
		"another client's":         {at(0, "oss", lockTimer) + at(30, "c1", "LNet: Added LNI 192.0.2.51@o2ib [8]", wasLost(0, oss1), wasEvicted), "eviction/unknown oss", "eviction/unknown c1"},
		"a link, then an eviction": {at(0, "c1", "LNetError: Fatal device error for NI "+clientNID) + at(50, "c1", wasLost(0, oss1), wasEvicted), "eviction/host c1 " + oss1 + ": the link of " + clientNID},
		"a server's own log":       {outage(0, "c1", 0, oss1) + at(30, "oss", "Lustre: demo-OST0000: Will be in recovery"), "restart/server oss"},
		"modules":                  {at(0, "c1", "ko2iblnd: disagrees about version of symbol ib_x", "LNetError: Can't load LND o2ib"), "modules/host c1 -: Lustre's modules were built"},
		"a reject":                 {at(0, "oss", "LNetError: Can't accept conn from "+clientNID+", queue depth too large"), "reject/settings oss " + clientNID},
		"IPv6":                     {outage(0, "c1", 0, "2001:db8::1@tcp"), "timeout/unknown c1 2001:db8::1@tcp"},
		"a user's line":            {"Jan  2 03:00:00 c1 sshd[7]: Invalid user " + wasEvicted + "\n" + at(0, "c1", "calm")},
	} {
		t.Run(name, func(t *testing.T) { wantIncidents(t, inquire(t, c[0]).Incidents(), c[1:]...) })
	}
}

func TestEveryFormOfALine(t *testing.T) {
	const dated, named = "file0 03:00:00 0", "c1 03:00:00 0"
	for prefix, want := range map[string]string{
		"":                                           "file0 - 0",
		"[  12.500000] ":                             "file0 - 12.5",
		"<4>[   12.500000][ T77] ":                   "file0 - 12.5",
		"kern  :warn  : [   12.500000] ":             "file0 - 12.5",
		"4,77,12500000,-;":                           "file0 - 12.5",
		"c1: [   12.500000] ":                        "c1 - 12.5",
		"[   12.500000] c1 kernel: ":                 "c1 - 12.5",
		"\x1b[32m[\u00a0 12.500000] \x1b[0m":         "file0 - 12.5",
		"kernel: ":                                   "file0 - 0",
		"c1 kernel: ":                                "c1 - 0",
		"[Sat Jan  2 03:00:00 2027] ":                dated,
		"2027-01-02T04:00:00,000000+01:00 ":          dated,
		"Jan  2 03:00:00 kernel: ":                   dated,
		"c1: [Sat Jan  2 03:00:00 2027] ":            named,
		"Jan  2 03:00:00 c1 kernel: [12.5] ":         named,
		"Jan 02 03:00:00.000000 c1 kernel: ":         named,
		"> Jan 2 03:00:00 c1 kernel: ":               named,
		"messages:Jan  2 03:00:00 c1 kernel: ":       named,
		"2027-01-02T03:00:00+0000 c1 kernel: ":       named,
		"Sat 2027-01-02 03:00:00 UTC c1 kernel: ":    named,
		"1798858800.000000 c1 kernel: ":              named,
		"<3>1 2027-01-02T03:00:00Z c1 kernel - - - ": named,
	} {
		for _, ending := range []string{"", "\n", "\r\n\r\n", "\r"} {
			incidents := inquire(t, prefix+wasLost(0, oss1)+ending).Incidents()
			if len(incidents) != 1 {
				t.Fatalf("%q gave %v", prefix, incidents)
			}
			i, start := incidents[0], "-"
			if i.Start.Equal(threeOClock) {
				start = "03:00:00"
			}
			if got := fmt.Sprint(i.Host, " ", start, " ", i.Uptime); got != want || fmt.Sprint(i.Peer, i.Targets) != oss1+" [demo-OST0000]" {
				t.Errorf("%q gave %s and %+v, want %s", prefix, got, i, want)
			}
		}
	}
}

func TestLogsWithoutDates(t *testing.T) {
	plain := "[100.0] " + wasLost(0, oss1) + "\n"
	wantIncidents(t, inquire(t, plain, plain).Incidents(), "timeout/unknown file0 "+oss1+": unknown: 2 hosts lost "+oss1+", but their logs have no dates")

	telling := func(uptime int) string {
		return fmt.Sprintf("[%d.0] %s e 0 to 1 dl %d ref 1\n", uptime, timedOut(400, 0, oss1), threeOClock.Unix())
	}
	incidents := inquire(t, telling(100), telling(900000)).Incidents()
	wantIncidents(t, incidents, "timeout/server file0 "+oss1+": 2 hosts lost")
	if !incidents[0].Start.Equal(threeOClock) {
		t.Errorf("want the date that the request tells, got %v", incidents[0].Start)
	}
}

func TestTheYearOfASyslogLineIsThePastOne(t *testing.T) {
	if got := inquire(t, "Dec 31 23:59:00 c1 kernel: "+wasLost(0, oss1)).Incidents()[0].Start.Year(); got != 2026 {
		t.Errorf("got %d, want 2026", got)
	}
}

func TestLinesAreCounted(t *testing.T) {
	q := inquire(t, at(0, "c1", "Lustre: news", "Lustre: Skipped 41 previous similar messages", "usb 1-1: new device")+strings.Repeat("x", 3*longestLine)+"\n"+at(1, "c1", wasLost(0, oss1)))
	if got := fmt.Sprint(q.Lustre, q.Unknown, q.Skipped, " ", q.FirstUnknown, len(q.Incidents())); got != "3 1 41 Lustre: news1" {
		t.Errorf("got %s", got)
	}
	if err := q.ReadLog(t.Context(), strings.NewReader("a,b\n1,2\n"), ""); !errors.Is(err, ErrNoLog) {
		t.Errorf("a table gave %v", err)
	}
}

func TestARepeatedFaultTakesNoMoreMemory(t *testing.T) {
	q := inquire(t, strings.Repeat(hiccup(0, 4, rdmaLate), 5000))
	if q.stories != 2 || len(q.timelines[0].stories[0].evidence) != 4 { // the timeline counts too
		t.Errorf("got %d stories, the first with %+v", q.stories, q.timelines[0].stories[0].evidence)
	}
}

// Whatever the lines and their order, each fault ends in an incident that has a cause.
func TestAnyLogIsExplained(t *testing.T) {
	messages := []string{wasEvicted, lockTimer, rdmaLate, route("up to down"), route("down to up"), wasLost(0, oss1), cameBack(0, oss2), timedOut(4, 1, oss2), "ib0: link down", "ib0: link up", "soft lockup"}
	for _, p := range phrases {
		messages = append(messages, "LNet: "+p.words[0], "LNet: demo-MDT0000 "+p.words[0]+" "+oss1)
	}
	rapid.Check(t, func(r *rapid.T) {
		var log string
		for range rapid.IntRange(1, 30).Draw(r, "lines") {
			message := rapid.SampledFrom(messages).Draw(r, "message")
			log += at(rapid.IntRange(0, 900).Draw(r, "second"), rapid.SampledFrom([]string{"a", "b"}).Draw(r, "host"), message, message[:rapid.IntRange(0, len(message)).Draw(r, "cut")])
		}
		incidents := inquire(t, log).Incidents()
		if strings.Contains(log, wasEvicted) && len(incidents) == 0 {
			r.Fatal("an eviction is lost")
		}
		for _, i := range incidents {
			if i.Kind == "" || len(i.Evidence) == 0 || i.Advice == "" || strings.Contains(i.Cause+i.Advice, "{") || i.End.Before(i.Start) {
				r.Fatalf("got %+v", i)
			}
		}
	})
}

func BenchmarkReadLog(b *testing.B) {
	for name, log := range map[string]string{
		"all Lustre":     hiccup(0, 4, rdmaLate),
		"one in hundred": at(0, "c1", rdmaLate) + strings.Repeat("Jan  2 03:00:00 c1 systemd[1]: Started Session 4711 of user root, which is not of interest.\n", 99),
	} {
		b.Run(name, func(b *testing.B) {
			log = strings.Repeat(log, 1<<20/len(log))
			b.SetBytes(int64(len(log)))
			for q := NewInquiry(threeOClock); b.Loop(); {
				if err := q.ReadLog(b.Context(), strings.NewReader(log), ""); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
