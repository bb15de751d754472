package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/credits"
)

// samples is where a scrape's values go.
type samples = chan<- prometheus.Metric

// collector reads its values afresh at each scrape, so the data path knows nothing of Prometheus.
type collector func(samples)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

// family is a metric's name, type and label names.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func counter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

func gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func emit[N int | int64 | uint64 | float64](out samples, f family, value N, labels ...string) {
	metric, err := prometheus.NewConstMetric(f.desc, f.kind, float64(value), labels...)
	if err != nil { // as for a device name that is not UTF-8
		metric = prometheus.NewInvalidMetric(f.desc, err)
	}
	out <- metric
}

// emitEach emits a value for each key, and 0 for an expected one that is missing: a rate
// would miss the first step of a counter that did not exist. The key is the last label.
func emitEach[K ~string, N int | uint64 | float64](out samples, f family, values map[K]N, expected []K, labels ...string) {
	for _, key := range expected {
		if _, present := values[key]; !present {
			emit(out, f, 0, append(labels, string(key))...)
		}
	}
	for key, value := range values {
		emit(out, f, value, append(labels, string(key))...)
	}
}

// levelFamilies show a budget in lnetctl's terms.
type levelFamilies struct{ limit, available, lowest family }

func newLevelFamilies(prefix, what string, labels ...string) levelFamilies {
	return levelFamilies{
		gauge(prefix+"_limit", "The configured number of "+what+".", labels...),
		gauge(prefix+"_available", "Free "+what+"; -n means that n messages wait for one.", labels...),
		gauge(prefix+"_lowest", "The fewest free "+what+" since the start or 'stats reset'.", labels...),
	}
}

func (f levelFamilies) emit(out samples, level credits.Level, labels ...string) {
	emit(out, f.limit, level.Max, labels...)
	emit(out, f.available, level.Available, labels...)
	emit(out, f.lowest, level.Min, labels...)
}

// healthFamilies show the record of an interface or a peer NID.
type healthFamilies struct{ value, failures, pings family }

func newHealthFamilies(prefix, what string, labels ...string) healthFamilies {
	return healthFamilies{
		gauge(prefix+"_health", "The health of "+what+", from 0 to 1000.", labels...),
		counter(prefix+"_failures_total", "Failed messages that count against "+what+".", labels...),
		counter(prefix+"_recovery_pings_total", "Pings sent to recover "+what+", or to make a standby ready.", labels...),
	}
}

func (f healthFamilies) emit(out samples, health lnet.Health, labels ...string) {
	var failures uint64
	for _, count := range health.Failures {
		failures += count
	}
	emit(out, f.value, health.Value, labels...)
	emit(out, f.failures, failures, labels...)
	emit(out, f.pings, health.Pings, labels...)
}

// flow is one direction of some traffic.
type flow struct {
	direction string
	messages  lnet.Counts
	bytes     uint64
}

func flowsOf(t lnet.Traffic) [3]flow {
	return [3]flow{{"sent", t.Sent, t.SentBytes}, {"received", t.Received, t.ReceivedBytes}, {"dropped", t.Dropped, t.DroppedBytes}}
}

// trafficFamilies show the traffic of an interface or a peer NID.
type trafficFamilies struct{ messages, bytes family }

func newTrafficFamilies(prefix, what string, labels ...string) trafficFamilies {
	labels = append(labels, "direction")
	return trafficFamilies{
		counter(prefix+"_messages_total", "Messages of "+what+", forwarded ones included.", labels...),
		counter(prefix+"_bytes_total", "Payload bytes of "+what+", forwarded ones included.", labels...),
	}
}

func (f trafficFamilies) emit(out samples, t lnet.Traffic, labels ...string) {
	for _, flow := range flowsOf(t) {
		emit(out, f.messages, flow.messages.Total(), append(labels, flow.direction)...)
		emit(out, f.bytes, flow.bytes, append(labels, flow.direction)...)
	}
}
