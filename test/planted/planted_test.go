// Package planted builds sites in network namespaces, plants one fault or none, and scores what check, doctor and bench say.
package planted

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

var (
	seeds     = flag.Int("seeds", 12, "how many sites to build")
	firstSeed = flag.Int("seed", 0, "the first seed")
	program   string // lnetd
)

func TestMain(m *testing.M) {
	if description := os.Getenv(serverVariable); description != "" {
		var s server
		if err := json.Unmarshal([]byte(description), &s); err != nil {
			log.Fatal(err)
		}
		log.Fatal(s.serve())
	}
	os.Exit(m.Run())
}

// grade sorts an answer.
type grade string

const (
	right  grade = "right"  // it names the faulty part and the cause, or passes a sound site
	vague  grade = "vague"  // it does not pass, and blames no sound part alone
	missed grade = "missed" // it passes a broken site
	wrong  grade = "wrong"  // it blames a sound part alone, or alarms on a sound site
)

// answer is what the commands have said.
type answer struct {
	results  []check.Result
	problems []string // of doctor
	passes   bool
	text     string
}

func (h *host) ask(command string) (lines []string, status int) {
	out, err := h.command(program + " " + command).Output()
	if exit, hasFailed := errors.AsType[*exec.ExitError](err); hasFailed {
		status = exit.ExitCode()
		if status != 1 && status != 3 || len(out) == 0 {
			h.site.t.Fatalf("%s: %v\n%s", command, err, exit.Stderr)
		}
	}
	return slices.Collect(strings.Lines(string(out))), status
}

func (s *site) examine() (a answer) {
	lines, checked := s.client.ask("check --json " + s.targets())
	for _, line := range lines {
		var r check.Result
		testnet.Must(s.t, json.Unmarshal([]byte(line), &r))
		a.results = append(a.results, r)
		if !r.OK || len(r.Warnings) > 0 {
			a.text += fmt.Sprintf("%s from %v through %v: %v at %s, suspects %v: %s: %s %q\n", r.NID, r.Source, r.Gateway, r.Verdict, r.Stage, r.Suspects, r.Evidence, r.Cause, r.Warnings)
		}
	}
	if want := map[check.Verdict]int{check.Fail: 1, check.Unknown: 3}[check.Sum(a.results)]; checked != want {
		s.t.Errorf("the exit status is %d, and the results say %d", checked, want)
	}
	lines, examined := s.client.ask("doctor --json")
	for _, line := range lines {
		var f struct{ Verdict, Finding string }
		testnet.Must(s.t, json.Unmarshal([]byte(line), &f))
		if f.Verdict == "fail" {
			a.problems = append(a.problems, f.Finding)
		}
	}
	a.passes, a.text = checked == 0 && examined == 0, a.text+strings.Join(a.problems, "\n")
	return a
}

// stillMounts reports whether a site mounts whatever is wrong at a port, since another part stands in.
func stillMounts(p *port) bool { return roles(router, standby, oss)(p) }

func (a answer) grade(f *fault, at *port) grade {
	isWarned := slices.ContainsFunc(a.results, func(r check.Result) bool { return len(r.Warnings) > 0 })
	switch {
	case f == nil && a.passes && !isWarned:
		return right
	case f == nil, len(a.problems) > 0 && at.host.role != client:
		return wrong
	case a.passes && (!f.isWarning || !isWarned):
		return missed
	}
	cause := regexp.MustCompile(f.cause)
	faulty := at.host.ports
	if at.host.accomplice != nil {
		faulty = slices.Concat(faulty, at.host.accomplice.ports)
	}
	isCulprit := func(id nid.NID) bool {
		return slices.ContainsFunc(faulty, func(p *port) bool { return p.nid == id })
	}
	isNamed := slices.ContainsFunc(a.problems, cause.MatchString)
	for _, r := range a.results {
		isRefusal := r.Stage == check.StageFileSystem && r.Failed()
		if (len(r.Suspects) > 0 && !slices.ContainsFunc(r.Suspects, isCulprit)) || (isRefusal && (stillMounts(at) || f.isWarning)) {
			return wrong
		}
		// A result with no suspects is about this host's own setup, or about the file system.
		namesPart := !slices.ContainsFunc(r.Suspects, func(id nid.NID) bool { return !isCulprit(id) })
		isNamed = isNamed || (!r.OK && !r.Optional && namesPart && cause.MatchString(r.Evidence+r.Cause)) || (f.isWarning && cause.MatchString(fmt.Sprint(r.Warnings)))
	}
	if isNamed {
		return right
	}
	return vague
}

const soundEvery = 6

// choose takes the kinds in turn, and a sound site after every few. It draws shapes until one has a place for the kind.
func choose(t *testing.T, seed int) (s *site, sh shape, f *fault, at *port) {
	const stride = 7 // spreads a few seeds over the catalogue
	r := rand.New(rand.NewPCG(uint64(seed), 0))
	for {
		sh = randomShape(r)
		s = plan(t, sh)
		if seed%soundEvery == 0 {
			return s, sh, nil, nil
		}
		f = &catalogue[(seed-seed/soundEvery)*stride%len(catalogue)]
		if places := f.places(s); len(places) > 0 {
			return s, sh, f, places[r.IntN(len(places))]
		}
	}
}

func try(t *testing.T, seed int) grade {
	s, sh, f, at := choose(t, seed)
	story := fmt.Sprintf("%+v, sound", sh)
	s.wire(sh)
	if f != nil && f.before != nil {
		f.before(at)
	}
	if f == nil {
		oddities[seed/soundEvery%len(oddities)](s)
	}
	s.start()
	if f != nil && f.after != nil {
		f.after(at)
	}
	if f != nil {
		story = fmt.Sprintf("%+v, %s at %v", sh, f.name, at.nid)
	}
	a := s.examine()
	got := a.grade(f, at)
	tell(t, got, story, a.text)
	return got
}

func tell(t *testing.T, got grade, story, said string) {
	t.Helper()
	switch got {
	case right:
	case missed, wrong:
		t.Errorf("%s: %s\n%s", got, story, said)
	case vague:
		t.Logf("%s: %s\n%s", got, story, said)
	}
}

func TestPlantedFaults(t *testing.T) { score(t, *seeds, len(catalogue), try) }

// score tries so many seeds at once.
func score(t *testing.T, count, kinds int, try func(*testing.T, int) grade) {
	if testing.Short() || (os.Geteuid() != 0 && os.Getenv("CI") == "") {
		t.Skip("it needs root, and does not run with -short")
	}
	program = filepath.Join(t.TempDir(), "lnetd")
	if out, err := exec.Command("go", "build", "-o", program, "../../cmd/lnetd").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	var mu sync.Mutex
	grades := map[grade]int{}
	t.Run("seed", func(t *testing.T) {
		for seed := *firstSeed; seed < *firstSeed+count; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				got := try(t, seed)
				mu.Lock()
				defer mu.Unlock()
				grades[got]++
			})
		}
	})
	t.Logf("%d kinds of fault, %d sites: %v", kinds, count, grades)
	if isWhole := count >= 2*kinds; isWhole && grades[vague]*10 > count {
		t.Errorf("%d of %d answers are vague, want at most 10%%", grades[vague], count)
	}
}
