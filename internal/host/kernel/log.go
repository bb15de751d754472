package kernel

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// LogLine is one record of the kernel's log. Boot and Number tell it from every other.
type LogLine struct {
	Time   time.Time `json:"time"`
	Boot   string    `json:"boot"`
	Number uint64    `json:"number"`
	Text   string    `json:"text"`
}

// Log follows the kernel's log, from the oldest line that the kernel still has.
type Log interface {
	// Read returns the lines that have come since the last call.
	Read() ([]LogLine, error)
	Close() error
}

type kmsg struct {
	fd   int
	boot string
}

func openLog() (Log, error) {
	fd, err := unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot read the kernel's log: %w; that needs root or CAP_SYSLOG", err)
	}
	return kmsg{fd, ThisHost().text("proc/sys/kernel/random/boot_id")}, nil
}

func (k kmsg) Close() error { return unix.Close(k.fd) }

func (k kmsg) Read() (lines []LogLine, err error) {
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime); err != nil {
		return nil, err
	}
	booted := time.Now().Round(0).Add(-time.Duration(uptime.Nano()))
	record := make([]byte, 8<<10)
	for {
		switch n, err := unix.Read(k.fd, record); {
		case errors.Is(err, unix.EPIPE), errors.Is(err, unix.EINTR): // after EPIPE it goes on with the oldest line that is left
		case errors.Is(err, unix.EAGAIN), n == 0:
			return lines, nil
		case err != nil:
			return lines, fmt.Errorf("cannot read the kernel's log: %w", err)
		default:
			if line, ok := k.parse(string(record[:n]), booted); ok {
				lines = append(lines, line)
			}
		}
	}
}

// parse reads "priority,number,microseconds,flags;text". It leaves out the lines that programs have written.
func (k kmsg) parse(record string, booted time.Time) (line LogLine, ok bool) {
	const kernelPriorities = 8
	head, text, _ := strings.Cut(record, ";")
	var priority, number, microseconds uint64
	_, _ = fmt.Sscanf(head, "%d,%d,%d", &priority, &number, &microseconds) // the kernel always writes all three
	text, _, _ = strings.Cut(text, "\n")
	return LogLine{booted.Add(time.Duration(microseconds) * time.Microsecond), k.boot, number, text}, priority < kernelPriorities
}
