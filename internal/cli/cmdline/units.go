package cmdline

// Values that may carry their unit.

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Duration is a flag that takes 5s, 200ms or bare seconds.
type Duration time.Duration

// Type implements [pflag.Value].
func (d *Duration) Type() string   { return "duration" }
func (d *Duration) String() string { return time.Duration(*d).String() }

// Set implements [pflag.Value].
func (d *Duration) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	value, err := time.ParseDuration(text)
	if err != nil || value < 0 {
		return errors.New("write a duration like 5s, 200ms or 10")
	}
	*d = Duration(value)
	return nil
}

var sizeSyntax = regexp.MustCompile(`(?i)^(\d+)(?:b|([km])(?:i?b)?)?$`)

// ParseSize reads 4k, 4K, 4KiB, 1M or bytes. All units are powers of two, as in lst.
func ParseSize(text string) (int, error) {
	if parts := sizeSyntax.FindStringSubmatch(strings.TrimSpace(text)); parts != nil {
		unit := map[string]int{"": 1, "k": 1 << 10, "m": 1 << 20}[strings.ToLower(parts[2])]
		if n, err := strconv.Atoi(parts[1]); err == nil && n <= math.MaxInt32/unit {
			return n * unit, nil
		}
	}
	return 0, fmt.Errorf("bad size %q: write one like 4096, 4k or 1M, up to 1M", text)
}

// Latency is a [Duration] that needs its unit, since tables give latency in microseconds and other flags take bare seconds.
type Latency Duration

// Type implements [pflag.Value].
func (l *Latency) Type() string   { return "duration" }
func (l *Latency) String() string { return (*Duration)(l).String() }

// Set implements [pflag.Value].
func (l *Latency) Set(text string) error {
	value, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || value < 0 {
		return errors.New("write it with its unit, like 500us or 2ms")
	}
	*l = Latency(value)
	return nil
}

// Percent is a flag that takes 10 or 10%.
type Percent float64

// Type implements [pflag.Value].
func (p *Percent) Type() string   { return "percent" }
func (p *Percent) String() string { return fmt.Sprint(float64(*p)) }

// Set implements [pflag.Value].
func (p *Percent) Set(text string) error {
	value, err := strconv.ParseFloat(strings.Trim(text, " %"), 64)
	if err != nil || !(value >= 0 && value <= 100) {
		return errors.New("write a share from 0 to 100%, like 10% or 2.5%")
	}
	*p = Percent(value)
	return nil
}

// Bandwidth is a flag in MiB/s. As in a size, a lone K, M, G or T is a power of two. GB/s and Gb/s are powers of ten.
type Bandwidth float64

var bandwidthSyntax = regexp.MustCompile(`^\s*([\d.]+(?:[eE]\+?\d+)?)\s*(?:([kKmMgGtT])(i?)(B|b|[bB]its?|)(?:/s|ps)?)?\s*$`)

// Type implements [pflag.Value].
func (b *Bandwidth) Type() string   { return "rate" }
func (b *Bandwidth) String() string { return fmt.Sprint(float64(*b)) }

// Set implements [pflag.Value].
func (b *Bandwidth) Set(text string) error {
	parts := bandwidthSyntax.FindStringSubmatch(text)
	if parts == nil {
		parts = make([]string, 5)
	}
	value, err := strconv.ParseFloat(parts[1], 64)
	prefix, isBinary, unit := parts[2], parts[3] != "" || parts[4] == "", parts[4]
	switch {
	case err != nil:
		return errors.New("write a rate like 11G, 12.5GB/s or 100Gb/s, or a number of MiB/s")
	case prefix == "":
		*b = Bandwidth(value)
		return nil
	case unit == "b" && prefix == strings.ToLower(prefix):
		return errors.New("that could be bytes or bits: write GB/s or Gbit/s")
	case unit != "" && unit != "B":
		value /= 8
	}
	base := 1000.0
	if isBinary {
		base = 1024
	}
	*b = Bandwidth(value * math.Pow(base, float64(1+strings.Index("KMGT", strings.ToUpper(prefix)))) / (1 << 20))
	return nil
}
