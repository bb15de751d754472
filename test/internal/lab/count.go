package lab

import (
	"context"
	_ "embed"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
)

// countSource is a QEMU plug-in. With the name of a C file, it would be compiled into this package.
//
//go:embed count.c.txt
var countSource []byte

// WithCounters returns a lab that has the same programs, and emulated guests with one CPU, whose instructions are counted.
// Closing l closes both.
func (l *Lab) WithCounters(ctx context.Context) (*Lab, error) {
	other := *l
	other.Accelerator, other.cpus, other.counts = "tcg", 1, true
	if err := os.WriteFile(filepath.Join(l.dir, "count.c"), countSource, 0o644); err != nil {
		return nil, err
	}
	_, err := command(ctx, l.dir, "cc", "-O2", "-shared", "-fPIC", "-o", "count.so", "count.c")
	return &other, err
}

func (l *Lab) countArguments(g *Guest) []string {
	if !l.counts {
		return nil
	}
	return []string{"-plugin", filepath.Join(l.dir, "count.so") + ",out=" + g.countFile()}
}

func (g *Guest) countFile() string { return g.console + ".count" }

// Instructions is what a guest has executed.
type Instructions struct{ User, Kernel uint64 }

// Instructions returns the counts since the guest has booted. The guest must be from [Lab.WithCounters].
func (g *Guest) Instructions() (counts Instructions, err error) {
	b, err := os.ReadFile(g.countFile())
	if err == nil {
		_, err = binary.Decode(b, binary.NativeEndian, &counts)
	}
	if err != nil {
		return counts, fmt.Errorf("read the instructions of guest %d: %w", g.Number, err)
	}
	return counts, nil
}
