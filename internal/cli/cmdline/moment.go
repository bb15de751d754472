package cmdline

import (
	"errors"
	"strings"
	"time"
)

// Moment is a time of day, or a date and time. Without a zone it is local.
type Moment struct {
	time    time.Time
	hasDate bool
}

// IsSet reports whether [Moment.Set] has read a time.
func (m *Moment) IsSet() bool { return *m != Moment{} }

// Set reads a flag's text.
func (m *Moment) Set(text string) error {
	typed := strings.Replace(strings.ToUpper(strings.Join(strings.Fields(text), " ")), "T", " ", 1)
	for _, date := range []string{"", "2006-01-02 "} {
		for _, clock := range []string{"15:04", "15:04:05"} {
			for _, zone := range []string{"", "Z07:00", "Z0700"} {
				if t, err := time.ParseInLocation(date+clock+zone, typed, time.Local); err == nil {
					*m = Moment{t, date != ""}
					return nil
				}
			}
		}
	}
	return errors.New("write a time like 03:00, '2027-01-02 03:00' or 2027-01-02T03:00:00Z")
}

// Before returns the moment. A time of day is the last such time up to latest.
func (m *Moment) Before(latest time.Time) time.Time {
	if m.hasDate {
		return m.time
	}
	latest = latest.In(m.time.Location())
	at := time.Date(latest.Year(), latest.Month(), latest.Day(), m.time.Hour(), m.time.Minute(), m.time.Second(), 0, latest.Location())
	if at.After(latest) {
		return at.AddDate(0, 0, -1)
	}
	return at
}
