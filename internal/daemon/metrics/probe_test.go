package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func probing(t *testing.T, concurrency int, texts ...string) ProbeOptions {
	t.Helper()
	targets, err := naming.Parse(texts...)
	must(t, err)
	return ProbeOptions{Targets: targets, Concurrency: concurrency, Timeout: 10 * time.Second}
}

func TestAProbeChecksEachUsableRail(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		a := serve(t, site.Start(t, railsA, withoutDiscovery), Options{Probes: probing(t, 1, "10.0.0.2@o2ib")})
		site.Start(t, append(testnet.NIDs("10.0.2.2@o2ib2"), railsB...))
		got := a.scrape("/probe?target=10.0.0.2%40o2ib0")
		got.want(t, series{"probe_success": 1, "probe_lnet_success{peer=10.0.0.2@o2ib}": 1, "probe_lnet_success{peer=10.0.1.2@o2ib1}": 1})
		if took := got["probe_duration_seconds"]; len(got) != 6 || took <= 0 || took > 1 {
			t.Errorf("want the time, and nothing of the NID on a net that this node lacks: %v", got)
		}
		a.want(series{"lnetd_messages_total{direction=sent,type=get}": 2}) // the pings went through the node

		site.Sim.SetSilent(railsB[1].Addr(), true)
		a.scrape("/probe?target=10.0.0.2@o2ib").want(t, series{
			"probe_success": 0, "probe_lnet_success{peer=10.0.0.2@o2ib}": 1, "probe_lnet_success{peer=10.0.1.2@o2ib1}": 0,
		})
	})
}

func TestAFailedProbeNamesTheStage(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		a := serve(t, site.Start(t, railsA[:1]), Options{Probes: probing(t, 1, "10.0.0.2@o2ib")})
		site.Interface(t, railsB[0]) // a host without LNet
		a.scrape("/probe?target=10.0.0.2@o2ib").want(t, series{
			"probe_success": 0, "probe_lnet_failure_info{fault=no-listener,peer=10.0.0.2@o2ib,stage=connect}": 1,
		})
	})
}

func TestRefusedProbesSendNothing(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		a := serve(t, site.Start(t, railsA), Options{Probes: probing(t, 1, "10.0.0.[2-3]@o2ib")})
		synctest.Wait()
		calls := site.Sim.Calls()
		for _, target := range []string{"10.0.0.4@o2ib", "10.0.0.2@o2ib1", "0@lo"} {
			a.wantAnswer("/probe?target="+target, http.StatusForbidden, target+" is not a configured target")
		}
		for query, want := range map[string]string{
			"":                                   "name one NID",
			"target=":                            "bad NID",
			"target=10.0.0.2@bogus":              "bogus",
			"target=%zz":                         "bad query",
			"target=10.0.0.[2-4]@o2ib":           "name one NID",
			"target=10.0.0.2@o2ib,10.0.0.4@o2ib": "name one NID",
			"target=10.0.0.2@o2ib&target=10.0.0.4@o2ib": "name one NID",
			"target=10.0.0.2@o2ib&module=icmp":          `unknown parameter "module"`,
		} {
			a.wantAnswer("/probe?"+query, http.StatusBadRequest, want)
		}
		synctest.Wait()
		if site.Sim.Calls() != calls {
			t.Error("the fabric was used")
		}
	})
}

func TestProbesAreBoundedInNumberAndTime(t *testing.T) {
	simulate(t, func(t *testing.T, site *testnet.Site) {
		const path = "/probe?target=10.0.0.2@o2ib"
		a := serve(t, site.Start(t, railsA[:1]), Options{Probes: probing(t, 2, "10.0.0.2@o2ib")})
		site.Start(t, railsB[:1])
		site.Sim.SetSilent(railsB[0].Addr(), true)
		began := time.Now()
		var probes sync.WaitGroup
		for range 2 {
			probes.Go(func() {
				r := httptest.NewRequest(http.MethodGet, path, nil)
				r.Header.Set(timeoutHeader, "2")
				if w := a.do(r); !strings.Contains(w.Body.String(), "\nprobe_success 0\n") {
					t.Errorf("want probe_success 0, got %d: %s", w.Code, w.Body)
				}
			})
		}
		synctest.Wait()
		a.wantAnswer(path, http.StatusServiceUnavailable, "raise --probe-concurrency from 2")
		a.wantAnswer("/metrics", http.StatusOK, "lnetd_peers")
		probes.Wait()
		if time.Since(began) >= 2*time.Second {
			t.Errorf("the answers took %v, and Prometheus waits for 2 s", time.Since(began))
		}
		site.Sim.SetSilent(railsB[0].Addr(), false)
		a.scrape(path).want(t, series{"probe_success": 1})
	})
}

func TestProbeTimeout(t *testing.T) {
	const limit = 10 * time.Second
	for header, want := range map[string]time.Duration{
		"": limit, "5": 4500 * time.Millisecond, "60": limit, "1e300": limit, "Inf": limit, "0.001": time.Second,
		"0": 0, "-1": 0, "NaN": 0, "soon": 0,
	} {
		if got, err := probeTimeout(header, limit); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %v, %v, want %v", header, got, err, want)
		}
	}
}
