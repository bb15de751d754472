package test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

var (
	shellBlock = regexp.MustCompile("(?s)```(?:sh|bash)\n(.*?)```")
	// twoHosts marks a block that runs in the lab. Any other runs in a sandbox, in a new clone.
	twoHosts = regexp.MustCompile(`192\.0\.2\.|\bib0\b`)
)

// shownCommand is a line of a page. Its comment may say "on 192.0.2.2", "on 198.51.100.1" and "exits with 1".
type shownCommand struct{ line, comment string }

func readPage(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile("../" + page)
	must(t, err)
	return string(text)
}

// shownCommands returns the commands of a text for one machine, and those for two.
func shownCommands(t *testing.T, text string) (alone, paired []shownCommand) {
	t.Helper()
	for _, block := range shellBlock.FindAllStringSubmatch(text, -1) {
		list := &alone
		if twoHosts.MatchString(block[1]) {
			list = &paired
		}
		for line := range strings.Lines(strings.ReplaceAll(block[1], "\\\n", " ")) {
			if line, comment, _ := strings.Cut(" "+line, " #"); strings.TrimSpace(line) != "" {
				*list = append(*list, shownCommand{strings.TrimSpace(line), comment})
			}
		}
	}
	if len(alone)+len(paired) == 0 {
		t.Fatalf("want a command in %.80q", text)
	}
	return alone, paired
}

// runShown runs a command in the folder dir, with the prefix user if it is an lnetd command.
func (g guest) runShown(c shownCommand, dir, user string) {
	g.t.Helper()
	g.t.Log(c.line)
	line, isOurs := strings.CutPrefix(strings.TrimPrefix(c.line, "sudo "), "lnetd ")
	if strings.HasPrefix(c.line, "sudo ") {
		user = ""
	}
	if isOurs {
		line = "env -C " + dir + " " + user + "lnetd --timeout 60 " + line // for a busy machine
	}
	switch {
	case strings.Contains(c.line, "lnetd serve"):
		must(g.t, g.start(strings.TrimSuffix(line, "&")).Await(g.ctx(), "\tready\t"))
	case strings.Contains(c.comment, "exits with 1"):
		g.t.Log(g.sh(line + "; [ $? = 1 ]"))
	case isOurs:
		g.t.Log(g.sh(line))
	case line == "make test": // running it would run these tests again
		g.prints(inClone+"make --dry-run test", "go test")
	default:
		_, err := g.Output(g.t.Context(), inClone+line)
		must(g.t, err)
	}
}

func TestTheCommandsInTheManualWork(t *testing.T) {
	slow(t)
	pages := []string{"README.md", "docs/first-steps.md"}
	for _, page := range pages {
		t.Run(page, func(t *testing.T) {
			s := newBuilder(t)
			s.sh("chmod 777 " + clonePath)
			alone, _ := shownCommands(t, readPage(t, page))
			for _, c := range alone {
				s.runShown(c, clonePath, asNobody)
			}
		})
	}
	t.Run("two hosts", func(t *testing.T) {
		pair := sharedPair(t)
		for _, g := range []guest{{pair.A, t}, {pair.B, t}} {
			g.sh("set -e; for names in eth0:ib0 eth1:eth0; do ip link set ${names%:*} down; ip link set ${names%:*} name ${names#*:} up; done")
			g.await("rdma link show rxe0/1 | grep ACTIVE")
		}
		guides := strings.Split(readPage(t, "docs/guides.md"), "\n## ")[1:]
		for _, text := range append(guides, readPage(t, pages[0]), readPage(t, pages[1])) {
			title, _, _ := strings.Cut(text, "\n")
			step(t, pair, strings.TrimPrefix(title, "# "), func(t *testing.T, a, b guest) {
				_, paired := shownCommands(t, text)
				for _, c := range paired {
					switch {
					case strings.Contains(c.comment, "on 192.0.2.2"):
						b.runShown(c, "/tmp", "")
					case strings.Contains(c.comment, "on 198.51.100.1"): // a second node in the first guest
						a.runShown(c, "/tmp", "LNETD_SOCKET=/run/far.sock ")
					default:
						a.runShown(c, "/tmp", "")
					}
				}
			})
		}
	})
}
