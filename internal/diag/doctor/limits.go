package doctor

import (
	"fmt"
	"strings"
	"time"

	lnet "github.com/lnetd/lnetd"
)

// recentTime is how long a limit that was reached is worth a warning.
const recentTime = 10 * time.Minute

const dialRemedy = "find the peers that do not answer with 'lnetd conn show', and repair them or stop sending to them"

// remedies holds advice by how a limit's name begins. The first that fits is used.
var remedies = []struct{ prefix, advice string }{
	{"control_", "find the program that holds the control socket with 'ss -xp'"},
	{"metrics_probes", "raise --probe-concurrency, or probe less often"},
	{"metrics_", "find the client with 'ss -tn', and keep others than Prometheus from the --metrics address"},
	{"log_", "see that the reader of the daemon's standard error runs, and that its disk has room"},
	{"locked_memory", "raise it with 'ulimit -l unlimited', or LimitMEMLOCK=infinity in the systemd unit"},
	{"tcp_descriptors", "raise the limit with 'ulimit -n', or LimitNOFILE in the systemd unit"},
	{"tcp_dials", dialRemedy},
	{"o2ib_dials", dialRemedy},
	{"peer_table", "see who fills it with 'lnetd peer list'; --allow keeps strangers out"},
	{"operations", "end some of the benches, pings and checks that go through the daemon"},
	{"selftest_session", "give the session fewer tests, or a lower concurrency or size"},
	{"selftest_", "end a selftest client that is stopped, or lower its concurrency"},
}

// Limits describes the limits that a daemon has reached. Only a recent one is a warning.
func Limits(reached []lnet.LimitInfo, now time.Time) (findings []Finding) {
	const topic = "limits"
	if len(reached) == 0 {
		return []Finding{{topic, OK, "the daemon has reached none", ""}}
	}
	for _, limit := range reached {
		age := max(now.Sub(limit.Last), 0)
		text := fmt.Sprintf("the daemon reached %s %s, last %v ago", limit.Name, times(limit.Count), age.Round(time.Second))
		if limit.Peer.IsValid() {
			text += " with " + limit.Peer.String()
		}
		if age > recentTime {
			findings = append(findings, Finding{topic, OK, text + ", and not since", ""})
		} else {
			findings = append(findings, Finding{topic, Warning, text + ": " + limit.Effect, remedyFor(limit)})
		}
	}
	return findings
}

func times(count uint64) string {
	if count == 1 {
		return "once"
	}
	return fmt.Sprint(count, " times")
}

func remedyFor(limit lnet.LimitInfo) string {
	for _, r := range remedies {
		if strings.HasPrefix(limit.Name, r.prefix) {
			return r.advice
		}
	}
	if limit.Peer.IsValid() {
		return fmt.Sprintf("see whether %v is sound with 'lnetd check' and 'lnetd conn show'; --allow keeps strangers out", limit.Peer)
	}
	return "find the peers that cause the load with 'lnetd conn show'; --allow keeps strangers out"
}
