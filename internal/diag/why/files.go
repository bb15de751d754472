package why

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// longestLine is far beyond any of a kernel. A longer one is read in pieces.
const longestLine = 64 << 10

// ErrNoLog says that a file has no line of a kernel.
var ErrNoLog = errors.New("it has no line of a kernel's log; give the text that dmesg, 'journalctl -k' or syslog writes, and unpack any archive first")

var kernelLine = regexp.MustCompile(`kernel|^(?:\S+: )?(?:<\d>)?\[[ \d]+\.\d+\]|^\[\w{3} \w{3} |^\d+,\d+,\d+,`)

// splitLines ends a line at a line feed or a carriage return.
func splitLines(data []byte, isEnd bool) (advance int, line []byte, err error) {
	line = data
	if at := bytes.IndexByte(line[:min(len(line), 4096)], '\r'); at >= 0 {
		line = line[:at]
	}
	if at := bytes.IndexByte(line, '\n'); at >= 0 {
		line = line[:at]
	}
	if len(line) < len(data) {
		return len(line) + 1, line, nil
	}
	if len(data) >= longestLine || (isEnd && len(data) > 0) {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// mayMatter is a quick test that every line with a clue passes.
func mayMatter(line []byte) bool {
	has := func(words string) bool { return bytes.Contains(line, []byte(words)) }
	return has("Lustre") || has("LNet") || slices.ContainsFunc(otherPhrases, has)
}

// ReadLog reads a saved log as a stream. Lines that name no host are taken to be from host.
func (q *Inquiry) ReadLog(ctx context.Context, log io.Reader, host string) error {
	lines := bufio.NewScanner(transform.NewReader(log, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 2*longestLine), 2*longestLine)
	lines.Split(splitLines)
	isLog, before := false, q.Lustre
	for lines.Scan() && ctx.Err() == nil {
		line := lines.Bytes()
		if len(line) == 0 {
			continue
		}
		q.Lines++
		isLog = isLog || q.Lustre > before || kernelLine.Match(line[:min(len(line), 120)])
		if !mayMatter(line) {
			continue
		}
		f := parseFrame(string(line), q.Now)
		if f.host == "" {
			f.host = host
		}
		if err := q.addFrame(f); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("cannot read it to its end: %w", err)
	}
	if !isLog && q.Lustre == before {
		return ErrNoLog
	}
	return nil
}
