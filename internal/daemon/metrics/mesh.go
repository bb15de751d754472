package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lnetd/lnetd/internal/daemon/mesh"
)

// Mesh is a [mesh.Recorder] and a [prometheus.Collector].
type Mesh struct {
	pings, lost *prometheus.CounterVec
	rtt         *prometheus.HistogramVec
}

// NewMesh returns one with no series.
func NewMesh() *Mesh {
	labels := []string{"source", "target"}
	return &Mesh{
		prometheus.NewCounterVec(prometheus.CounterOpts{Name: "lnetd_mesh_pings_total", Help: "Pings of the mesh that have ended."}, labels),
		prometheus.NewCounterVec(prometheus.CounterOpts{Name: "lnetd_mesh_lost_total", Help: "Pings of the mesh that failed, or had no answer in 5 s."}, labels),
		prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lnetd_mesh_rtt_seconds", Help: "Round trips of the mesh's pings.",
			Buckets: []float64{10e-6, 30e-6, 100e-6, 300e-6, 1e-3, 3e-3, 10e-3, 30e-3, 0.1, 0.3, 1}, // the rules need 0.1
		}, labels),
	}
}

// Record implements [mesh.Recorder].
func (m *Mesh) Record(p mesh.Pair, o mesh.Outcome) {
	source, target := p.Source.String(), p.Target.String()
	m.pings.WithLabelValues(source, target).Inc()
	m.lost.WithLabelValues(source, target).Add(float64(oneIf(o.Lost)))
	if rtt := m.rtt.WithLabelValues(source, target); o.RTT > 0 { // the series exist from the first ping on
		rtt.Observe(o.RTT.Seconds())
	}
}

// Forget implements [mesh.Recorder].
func (m *Mesh) Forget(p mesh.Pair) {
	for _, vector := range []*prometheus.MetricVec{m.pings.MetricVec, m.lost.MetricVec, m.rtt.MetricVec} {
		vector.DeleteLabelValues(p.Source.String(), p.Target.String())
	}
}

// Describe implements [prometheus.Collector].
func (*Mesh) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (m *Mesh) Collect(out chan<- prometheus.Metric) {
	m.pings.Collect(out)
	m.lost.Collect(out)
	m.rtt.Collect(out)
}
