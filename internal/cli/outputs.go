package cli

// The files that bench and report write.

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
)

// toStdout is the value of --csv or --html when no file is named.
const toStdout = "-"

func namesFile(path string) bool { return path != "" && path != toStdout }

// replaceable returns the file that an output replaces, behind any symbolic links. A device, a pipe or a job's own log is added to instead.
func replaceable(path string) (file string, ok bool) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() && !info.IsDir() {
		return path, false
	}
	if isOneFile(path, "/dev/stdout") || isOneFile(path, "/dev/stderr") {
		return path, false
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return path, true
}

func isOneFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	if firstErr == nil && secondErr == nil {
		return first.Mode().IsRegular() && os.SameFile(first, second)
	}
	a, _ = filepath.Abs(a)
	b, _ = filepath.Abs(b)
	return a == b
}

// checkOutputs finds, before a long run, what would make its results go to waste, or destroy an input.
func checkOutputs(outputs, inputs []string) error {
	outputs = slices.DeleteFunc(outputs, func(path string) bool { return !namesFile(path) })
	for i, path := range outputs {
		is := func(other string) bool { return isOneFile(path, other) }
		switch {
		case slices.ContainsFunc(inputs, is):
			return cmdline.Usagef("the results would overwrite %s, which is an input", path)
		case slices.ContainsFunc(outputs[:i], is):
			return cmdline.Usagef("two formats would go to one place, %s", path)
		}
		if err := tryOutput(path); err != nil {
			return fmt.Errorf("cannot write the results: %w", err)
		}
	}
	return nil
}

func tryOutput(path string) error {
	path, ok := replaceable(path)
	if !ok {
		return nil
	}
	if old, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil { // a rename would pass over a file's write protection
		_ = old.Close() // nothing was written
	} else if !os.IsNotExist(err) {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	return pending.Cleanup()
}

// save writes an output, if one is named. It replaces a file only with a whole one.
func (a *app) save(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var text bytes.Buffer
	if err := write(&text); err != nil {
		return err
	}
	if path == toStdout {
		a.Printf("%s", &text)
		return nil
	}
	if file, ok := replaceable(path); ok {
		return renameio.WriteFile(file, text.Bytes(), 0o666, renameio.WithTempDir(filepath.Dir(file)))
	}
	for name, stream := range map[string]*os.File{"/dev/stdout": os.Stdout, "/dev/stderr": os.Stderr} {
		if isOneFile(path, name) {
			_, err := stream.Write(text.Bytes())
			return err
		}
	}
	return os.WriteFile(path, text.Bytes(), 0o666)
}
