package kernel

// What Lustre above LNet counts, such as a server's clients and jobs. mounted.go has a client's targets.

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Each release keeps some of a device's files in each of these folders.
var lustreFolders = []string{"proc/fs/lustre", "sys/kernel/debug/lustre", "sys/fs/lustre"}

// Use is what was asked of a file system. Read and Written are bytes.
type Use struct {
	Requests float64 `json:"requests"`
	Read     float64 `json:"read"`
	Written  float64 `json:"written"`
}

func (u Use) plus(other Use) Use {
	return Use{u.Requests + other.Requests, u.Read + other.Read, u.Written + other.Written}
}

// User is a server's client, by its NID, or a job.
type User struct {
	Name string `json:"name"`
	Use
	// Targets is how many of this server's targets list it.
	Targets int `json:"-"`
}

func firstGroup(pattern *regexp.Regexp, text string) string {
	if match := pattern.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

func number(word string) float64 {
	value, _ := strconv.ParseUint(word, 10, 64)
	return float64(value)
}

// lustreFiles returns the files that match in any of Lustre's folders, by their path within it.
func (h Host) lustreFiles(pattern string) (map[string]string, error) {
	texts := map[string]string{}
	for _, folder := range lustreFolders {
		paths, _ := fs.Glob(h.Files, folder+"/"+pattern)
		for _, file := range paths {
			text, err := h.read(file)
			if errors.Is(err, ErrWedged) {
				return nil, err
			}
			if err == nil { // or the device has just gone
				texts[strings.TrimPrefix(file, folder+"/")] = text
			}
		}
	}
	return texts, nil
}

// count adds one counter. The bytes have counters of their own, and those that begin with req_ count every request again.
func (u *Use) count(name string, samples, sum float64) {
	switch {
	case name == "read_bytes":
		u.Read += sum
	case name == "write_bytes":
		u.Written += sum
	case !strings.HasPrefix(name, "req_"):
		u.Requests += samples
	}
}

// parseStats reads rows of: name count "samples" [unit] min max sum.
func parseStats(text string) (u Use) {
	for line := range strings.Lines(text) {
		if row := append(strings.Fields(line), make([]string, 7)...); row[2] == "samples" {
			u.count(row[0], number(row[1]), number(row[6]))
		}
	}
	return u
}

const serverDevices = "[mo][db][td]*/*-[MO][DS]T????" // in mdt and obdfilter

// Clients sums each client's use of the targets that this host serves.
func (h Host) Clients() ([]User, error) {
	files, err := h.lustreFiles(serverDevices + "/exports/*@*/stats")
	clients := users{}
	for file, text := range files {
		clients.add(path.Base(path.Dir(file)), parseStats(text))
	}
	return clients.sorted(), err
}

var jobCounter = regexp.MustCompile(`^\s+(\w+): *\{ samples: *(\d+)(?:.*? sum: *(\d+))?`)

// Jobs is like [Host.Clients]. Lustre counts jobs only if clients have a jobid_var.
func (h Host) Jobs() ([]User, error) {
	files, err := h.lustreFiles(serverDevices + "/job_stats")
	jobs := users{}
	for _, text := range files {
		for _, entry := range strings.Split(text, "\n- job_id:")[1:] {
			job, counters, _ := strings.Cut(entry, "\n")
			job = strings.ToValidUTF8(strings.Trim(job, ` "`), "?")
			var use Use
			for line := range strings.Lines(counters) {
				if match := jobCounter.FindStringSubmatch(line); match != nil {
					use.count(match[1], number(match[2]), number(match[3]))
				}
			}
			jobs.add(job, use)
		}
	}
	return jobs.sorted(), err
}

type users map[string]User

// add takes what one target has counted.
func (u users) add(name string, use Use) {
	u[name] = User{name, u[name].plus(use), u[name].Targets + 1}
}

func (u users) sorted() []User {
	return slices.SortedFunc(maps.Values(u), func(a, b User) int { return cmp.Compare(a.Name, b.Name) })
}

// Evictions returns how many clients each of this host's targets has evicted. Older releases do not count them.
func (h Host) Evictions() map[string]float64 {
	files, _ := h.lustreFiles(serverDevices + "/eviction_count")
	counts := map[string]float64{}
	for file, text := range files {
		counts[path.Base(path.Dir(file))] = number(strings.TrimSpace(text))
	}
	return counts
}

// Settings returns the numeric options of LNet's modules, by names such as lnet.lnet_retry_count. 'lnetctl set' changes them too.
func (h Host) Settings() map[string]int {
	settings := map[string]int{}
	for _, module := range []string{"lnet", "ksocklnd", "ko2iblnd"} {
		files, _ := fs.Glob(h.Files, "sys/module/"+module+"/parameters/*")
		for _, file := range files {
			if value, err := strconv.Atoi(h.text(file)); err == nil {
				settings[module+"."+path.Base(file)] = value
			}
		}
	}
	return settings
}
