package kernel

import "github.com/lnetd/lnetd/nid"

// Probes count the messages of the kernel's LNet. They assume the layout of its structures, so their figures need proof.
type Probes interface {
	// Read returns the counts for each next hop since the probes were attached.
	Read() (map[nid.NID]Probed, error)
	Close() error
}

// Probed is what the probes have seen of one NID. The eBPF program relies on this order: each count, and then its sum.
type Probed struct {
	Sent, SentBytes         uint64
	Received, ReceivedBytes uint64
	// Transit is what a router has received to pass on, which the kernel's totals count only later.
	Transit, TransitBytes uint64
	// Timed counts the sends that were picked to be timed, and Nanoseconds sums their times.
	Timed, Nanoseconds uint64
	Failures           uint64
}

// Grown adds what has been counted between two readings.
func (p Probed) Grown(was, is Probed) Probed {
	return Probed{
		p.Sent + is.Sent - was.Sent, p.SentBytes + is.SentBytes - was.SentBytes,
		p.Received + is.Received - was.Received, p.ReceivedBytes + is.ReceivedBytes - was.ReceivedBytes,
		p.Transit + is.Transit - was.Transit, p.TransitBytes + is.TransitBytes - was.TransitBytes,
		p.Timed + is.Timed - was.Timed, p.Nanoseconds + is.Nanoseconds - was.Nanoseconds,
		p.Failures + is.Failures - was.Failures,
	}
}

// Timeouts returns the settings from which the kernel derives a message's deadline, as a text that changes when one of them does.
func (h Host) Timeouts() (text string) {
	for _, option := range []string{"lnet/parameters/lnet_transaction_timeout", "lnet/parameters/lnet_retry_count", "ksocklnd/parameters/sock_timeout", "ko2iblnd/parameters/timeout"} {
		text += h.text("sys/module/"+option) + " "
	}
	return text
}
