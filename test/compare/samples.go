package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/container"
)

// A run measures the machine's neighbours, and not the contender, if a hypervisor took more than maxStolen of the CPUs.
const (
	maxStolen = 0.03
	maxTries  = 5
)

// cpuTime is in seconds, for the whole machine, so that kernels, guests and both ends all count.
type cpuTime struct{ busy, stolen float64 }

func readCPUTime() (cpuTime, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return cpuTime{}, err
	}
	var user, nice, system, idle, iowait, irq, softirq, steal float64 // in hundredths of a second
	_, err = fmt.Sscanf(string(stat), "cpu %f %f %f %f %f %f %f %f", &user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal)
	return cpuTime{(user + nice + system + irq + softirq) / 100, steal / 100}, err
}

type sample struct{ rate, cpu, stolen float64 }

func (s *sample) time(measure func() (float64, error)) error {
	before, beforeErr := readCPUTime()
	began := time.Now()
	rate, err := measure()
	after, afterErr := readCPUTime()
	seconds := time.Since(began).Seconds()
	*s = sample{rate, (after.busy - before.busy) / seconds / rate * 1e6, (after.stolen - before.stolen) / seconds / float64(runtime.NumCPU())}
	return errors.Join(err, beforeErr, afterErr)
}

// samples are one contender's runs in a row of the table.
type samples struct {
	rates, cpu          []float64
	repeated, disturbed int
}

// take adds the first run that is undisturbed, or else the least disturbed. A run's rate has no say in the choice.
func (s *samples) take(ctx context.Context, c contender, work bench.Case) error {
	var kept sample
	if err := c.run(ctx, work, kept.time); err != nil {
		return err
	}
	for try := 1; try < maxTries && kept.stolen > maxStolen; try++ {
		var next sample
		if err := c.run(ctx, work, next.time); err != nil {
			return err
		}
		if next.stolen < kept.stolen {
			kept = next
		}
		s.repeated++
	}
	if kept.stolen > maxStolen {
		s.disturbed++
	}
	s.rates = append(s.rates, kept.rate)
	s.cpu = append(s.cpu, kept.cpu)
	return nil
}

// over returns the ratio of the rates in each round, in which both met the same drift of the machine's speed.
func (s *samples) over(other *samples) (ratios []float64) {
	for round, rate := range s.rates {
		ratios = append(ratios, rate/other.rates[round])
	}
	return ratios
}

func (s *samples) format(work bench.Case) string {
	unit, digits := "/s", 0
	if work.Size == 1<<20 {
		unit = " MiB/s"
	}
	if container.Median(s.rates) < 100 {
		digits = 1
	}
	return fmt.Sprintf("%.[1]*[2]f%[3]s (%.[1]*[4]f to %.[1]*[5]f) | %.1[6]f", digits, container.Median(s.rates), unit, slices.Min(s.rates), slices.Max(s.rates), container.Median(s.cpu))
}
