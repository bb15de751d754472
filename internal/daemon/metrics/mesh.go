package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/internal/daemon/mesh"
)

// Mesh is a [mesh.Recorder] and a [prometheus.Collector].
type Mesh struct{ local, routed meshSeries }

type meshSeries struct {
	pings, lost *prometheus.CounterVec
	rtt         *prometheus.HistogramVec
}

// NewMesh returns one with no series.
func NewMesh() *Mesh {
	return &Mesh{newMeshSeries("source", "target"), newMeshSeries("source", "target", "gateway", "router")}
}

func newMeshSeries(labels ...string) meshSeries {
	return meshSeries{
		prometheus.NewCounterVec(prometheus.CounterOpts{Name: "lnetd_mesh_pings_total", Help: "Pings of the mesh that have ended."}, labels),
		prometheus.NewCounterVec(prometheus.CounterOpts{Name: "lnetd_mesh_lost_total", Help: "Pings of the mesh that failed, or had no answer in 5 s."}, labels),
		prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lnetd_mesh_rtt_seconds", Help: "Round trips of the mesh's pings.",
			Buckets: []float64{10e-6, 30e-6, 100e-6, 300e-6, 1e-3, 3e-3, 10e-3, 30e-3, 0.1, 0.3, 1}, // the rules need 0.1
		}, labels),
	}
}

func (m *Mesh) seriesOf(p mesh.Pair) (s meshSeries, labels []string) {
	if !p.Gateway.IsValid() {
		return m.local, []string{p.Source.String(), p.Target.String()}
	}
	return m.routed, []string{p.Source.String(), p.Target.String(), p.Gateway.String(), p.Router.String()}
}

func (s meshSeries) vectors() []*prometheus.MetricVec {
	return []*prometheus.MetricVec{s.pings.MetricVec, s.lost.MetricVec, s.rtt.MetricVec}
}

// Record implements [mesh.Recorder].
func (m *Mesh) Record(p mesh.Pair, o mesh.Outcome) {
	s, labels := m.seriesOf(p)
	s.pings.WithLabelValues(labels...).Inc()
	s.lost.WithLabelValues(labels...).Add(float64(bit.Of(o.Lost)))
	rtt := s.rtt.WithLabelValues(labels...) // the series exist from the first ping on
	if o.RTT > 0 {
		rtt.Observe(o.RTT.Seconds())
	}
}

// Forget implements [mesh.Recorder].
func (m *Mesh) Forget(p mesh.Pair) {
	s, labels := m.seriesOf(p)
	for _, vector := range s.vectors() {
		vector.DeleteLabelValues(labels...)
	}
}

// Describe implements [prometheus.Collector].
func (*Mesh) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (m *Mesh) Collect(out chan<- prometheus.Metric) {
	for _, vector := range append(m.local.vectors(), m.routed.vectors()...) {
		vector.Collect(out)
	}
}
