package why

// What dmesg, journalctl, syslog and pdsh put before a kernel's message.

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// frame is one line of a saved log.
type frame struct {
	host    string
	wall    time.Time
	uptime  time.Duration // or 0
	message string
}

var (
	colour    = regexp.MustCompile(`\x1b\[[\d;]*m`)
	lustreTag = regexp.MustCompile(`\b(?:Lustre|LNet)(?:Error)?: `)

	kmsgHead  = regexp.MustCompile(`^\d+,\d+,(\d+),[^; ]*;`)
	hostLabel = regexp.MustCompile(`^([\w./-]*[A-Za-z][\w./-]*):(?:\d+:)?\s*`) // from pdsh, clush or grep
	priority  = regexp.MustCompile(`^(?:<\d+>(?:1 )?|kern *:\w+ *: )`)
	uptime    = regexp.MustCompile(`^\[ *(\d+[.,]\d+)\] *(?:\[ *[TC]\d+\] *)?`)
	sender    = regexp.MustCompile(`^(?:(\S+)\s+)??(?:kern\.\w+\s+)?(?:kernel|vmunix)(?:\[\d*\])?(?::| - - -)\s*`)
	program   = regexp.MustCompile(`^\S+ [\w./()-]+(?:\[\d+\])?: `)

	isoStamp    = regexp.MustCompile(`^(?:[A-Z][a-z]{2} )?(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d(?:[.,]\d+)?) ?(?:(Z|UTC)\b|([+-]\d\d):?(\d\d)|[A-Z]{3,5} )?\s*`)
	syslogStamp = regexp.MustCompile(`^([A-Za-z]{3} +\d+ \d\d:\d\d:\d\d(?:\.\d+)?)\s+`)
	dmesgStamp  = regexp.MustCompile(`^\[\w{3} (\w{3} +\d+ \d\d:\d\d:\d\d \d{4})\]\s*`)
	unixStamp   = regexp.MustCompile(`^(\d{10}\.\d+)\s+`)
)

// cut removes a match from the start of text, and returns its groups.
func cut(text *string, pattern *regexp.Regexp) []string {
	match := pattern.FindStringSubmatch(*text)
	if match != nil {
		*text = (*text)[len(match[0]):]
	}
	return match
}

func seconds(text string) time.Duration {
	d, _ := time.ParseDuration(strings.Replace(text, ",", ".", 1) + "s")
	return d
}

// cutStamp removes a date and time. One without a zone is in now's, and one without a year is the last before now.
func cutStamp(text *string, now time.Time) (at time.Time) {
	if m := cut(text, syslogStamp); m != nil {
		t, err := time.Parse("Jan _2 15:04:05", m[1])
		for year := now.Year() + 1; err == nil && (at.IsZero() || at.After(now.Add(24*time.Hour))); year-- {
			at = time.Date(year, t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), now.Location())
		}
	} else if m := cut(text, isoStamp); m != nil {
		layout, zone := time.DateTime, m[4]+m[5]
		if m[3] != "" {
			zone = "+0000"
		}
		if zone != "" {
			layout += "-0700"
		}
		at, _ = time.ParseInLocation(layout, m[1]+" "+m[2]+zone, now.Location())
	} else if m := cut(text, dmesgStamp); m != nil {
		at, _ = time.ParseInLocation("Jan _2 15:04:05 2006", m[1], now.Location())
	} else if m := cut(text, unixStamp); m != nil {
		at = time.Unix(0, 0).Add(seconds(m[1]))
	}
	return at
}

func hasTag(text string) bool {
	tags := []string{"Lustre: ", "LustreError: ", "LNet: ", "LNetError: "}
	return slices.ContainsFunc(tags, func(tag string) bool { return strings.HasPrefix(text, tag) })
}

// parseFrame returns no message for a line that another program has logged.
func parseFrame(line string, now time.Time) (f frame) {
	line = strings.ReplaceAll(line, "\u00a0", " ") // as in a line that was copied from a web page
	if strings.Contains(line, "\x1b") {
		line = colour.ReplaceAllString(line, "")
	}
	line = strings.Trim(line, " \t>\"\x00")
	if strings.HasPrefix(line, "{") {
		return parseJournalEntry(line)
	}
	if rest := line; !hasTag(line) {
		if m := cut(&rest, hostLabel); m != nil && m[1] != "kernel" && startsLine(rest, now) {
			f.host, line = m[1], rest
		}
	}
	if m := cut(&line, kmsgHead); m != nil {
		f.uptime, f.message = seconds(m[1])/1e6, line
		return f
	}
	cut(&line, priority)
	isBracketed := strings.HasPrefix(line, "[")
	f.wall = cutStamp(&line, now)
	for range 2 { // journalctl puts the uptime before the sender, and syslog after it
		if m := cut(&line, uptime); m != nil {
			f.uptime = seconds(m[1]) + 1
		}
		if hasTag(line) {
			f.message = line
			return f
		}
		if m := cut(&line, sender); m != nil {
			isBracketed = true
			if m[1] != "" {
				f.host = m[1]
			}
		}
	}
	if !isBracketed && !f.wall.IsZero() && program.MatchString(line) && !hasTag(line[strings.IndexByte(line, ' ')+1:]) {
		return frame{}
	}
	if at := lustreTag.FindStringIndex(line); at != nil { // in a form that is not known here
		line = line[at[0]:]
	}
	f.message = line
	return f
}

// startsLine tells a host's label from a driver's name, which a message follows.
func startsLine(text string, now time.Time) bool {
	return hasTag(text) || uptime.MatchString(text) || priority.MatchString(text) || !cutStamp(&text, now).IsZero()
}

func parseJournalEntry(line string) frame {
	var entry struct {
		Message   string `json:"MESSAGE"`
		Host      string `json:"_HOSTNAME"`
		Transport string `json:"_TRANSPORT"`
		Time      string `json:"__REALTIME_TIMESTAMP"`
	}
	if json.Unmarshal([]byte(line), &entry) != nil || (entry.Transport != "" && entry.Transport != "kernel") {
		return frame{}
	}
	f := frame{host: entry.Host, message: entry.Message}
	if microseconds, err := strconv.ParseInt(entry.Time, 10, 64); err == nil {
		f.wall = time.UnixMicro(microseconds)
	}
	return f
}
