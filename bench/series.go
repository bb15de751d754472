package bench

import (
	"math"
	"time"
)

// series follows one case's running totals. It reports each interval, and finds how much the rate varies.
type series struct {
	interval time.Duration
	report   func(Result)

	sampled, reported Result // the totals at the last sample, and at the end of the last interval
	due               time.Duration
	// The samples' rates, summed and summed in squares.
	samples, sum, squares float64
}

func (r *runner) newSeries() *series {
	return &series{interval: r.plan.Interval, due: r.plan.Interval, report: r.observer.Result}
}

func (s *series) add(totals Result) {
	if totals.Seconds <= s.sampled.Seconds {
		return
	}
	rate := float64(totals.Ops-s.sampled.Ops) / (totals.Seconds - s.sampled.Seconds)
	s.samples++
	s.sum += rate
	s.squares += rate * rate
	s.sampled = totals
	const early = 50 * time.Millisecond // a sample comes about when it is due, and not exactly
	if s.interval == 0 || secondsOf(totals.Seconds)+early < s.due {
		return
	}
	part := totals
	part.Kind, part.Time, part.Latency = KindInterval, time.Now(), nil
	part.Errors, part.Retries, part.CPUSeconds = totals.Errors-s.reported.Errors, totals.Retries-s.reported.Retries, totals.CPUSeconds-s.reported.CPUSeconds
	if part.Errors == 0 {
		part.FirstError = ""
	}
	part.setTotals(totals.Ops-s.reported.Ops, secondsOf(totals.Seconds-s.reported.Seconds))
	s.report(part)
	s.reported = totals
	s.due = (secondsOf(totals.Seconds) + early).Truncate(s.interval) + s.interval
}

func secondsOf(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// spread returns the standard error of the mean rate, as a share of it.
func (s *series) spread() float64 {
	if s.samples < 2 || s.sum == 0 {
		return 0
	}
	mean := s.sum / s.samples
	variance := max(s.squares-s.sum*mean, 0) / (s.samples - 1)
	return math.Sqrt(variance/s.samples) / mean
}
