package cli_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/testing/clitest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestWhyReadsSavedLogs(t *testing.T) {
	const line = "[Sat Jan  2 03:02:00 2027] Lustre: demo-OST0000-osc-ffff: \x1b[2J(at 192.0.2.1@o2ib) was lost\r\n"
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := io.WriteString(packer, line)
	must(t, errors.Join(err, packer.Close()))
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(line)
	must(t, err)
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"c1.log": line, "c2.gz": packed.String(), "c3": wide, "calm": "[ 1.0] Lustre: Mounted demo-client\n", "packed": packed.String(), "cut.gz": packed.String()[:20]} {
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	s := clitest.NewShell(t, 0)
	for arguments, want := range map[string]struct {
		code int
		text string
	}{
		"c1.log c2.gz c3":                 {1, "hosts:    c1, c2, c3\n"},
		"--json c1.log c2.gz":             {1, `"cause":"2 hosts lost 192.0.2.1@o2ib together`},
		"c1.log":                          {1, `\u001b[2J`},
		"c1.log --at 03:00":               {1, "1 incident;"},
		"c1.log --at 02:00":               {0, "no incident"},
		"c1.log --at 02:00 --since 2h":    {1, "1 incident;"},
		"c1.log --at 2027-01-01T03:00:00": {0, "no incident"},
		"calm":                            {0, "from Lustre: 1, not known: 0"},
		"packed":                          {cmdline.ExitUnknown, "unpack"},
		"calm cut.gz":                     {1, "cut.gz: cannot read it to its end"},
		"calm missing":                    {1, "no such file"},
		".":                               {1, "has no recording"},
		"calm --at teatime":               {cmdline.ExitUsage, "write a time like 03:00"},
	} {
		if code, out, log := s.Run(t.Context(), "why "+arguments); code != want.code || !strings.Contains(out+log, want.text) || strings.Contains(out+log, "\x1b") {
			t.Errorf("why %s: got status %d, want %d and %q in:\n%s%s", arguments, code, want.code, want.text, out, log)
		}
	}
}

func TestADaemonRecordsItsConnections(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "history")
	s := clitest.NewShell(t, testnet.FreePort(t))
	s.Serve("--nid 127.0.10.8@tcp --record " + folder)
	s.Run(t.Context(), "ping --timeout 1 127.0.10.9@tcp")
	testnet.Eventually(t, "the failed connection and the counters are recorded", func() bool {
		events, _ := os.ReadFile(folder + "/events.jsonl")
		counters, _ := os.ReadFile(folder + "/counters.jsonl")
		return bytes.Contains(events, []byte(`"remote":"127.0.10.9:`)) && bytes.Contains(counters, []byte(`"nid":"127.0.10.8@tcp"`))
	})
}
