package selftest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"

	"github.com/lnetd/lnetd/internal/wire"
)

// ErrCorrupt is wrapped by the errors of a failed data check.
var ErrCorrupt = errors.New("the data is corrupt")

const (
	stockWord = 0xeeb0eeb1eeb2eeb3
	wordSize  = 8
	// stride is odd, so no two words of one payload are equal.
	stride = 0x9E3779B97F4A7C15
)

var le = binary.LittleEndian

// pattern is what a payload holds. Stock's is one constant word, which pages
// that are swapped, repeated or misplaced still match. Between lnetd nodes a
// full check uses words that depend on the message and the position.
type pattern struct {
	check      wire.Check
	positional bool
	seed       uint64
}

func patternOf(request *wire.Selftest) pattern {
	return pattern{request.BRW.Check, request.Positional && request.BRW.Check == wire.CheckFull, request.Seed}
}

// fillStock writes every word, whatever the check: the receiver's page size is not known.
func fillStock(b []byte) {
	le.PutUint64(b, stockWord)
	for n := wordSize; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
}

func fillPositional(b []byte, word uint64) {
	for step := uint64(stride); len(b) >= 4*wordSize; b, word = b[4*wordSize:], word+4*step {
		le.PutUint64(b, word)
		le.PutUint64(b[8:], word+step)
		le.PutUint64(b[16:], word+2*step)
		le.PutUint64(b[24:], word+3*step)
	}
	for ; len(b) > 0; b, word = b[wordSize:], word+stride {
		le.PutUint64(b, word)
	}
}

// poison makes sure that what a sink held before cannot pass the check.
func (p pattern) poison(sink []byte) {
	if p.positional {
		return // the words of another seed fail anyway
	}
	if p.check == wire.CheckFull {
		clear(sink)
	}
	if p.check == wire.CheckSimple {
		clear(sink[:wordSize])
		clear(sink[len(sink)-wordSize:])
	}
}

// verify checks a payload from a sender with the given byte order.
func (p pattern) verify(b []byte, order wire.Order) error {
	want, step := uint64(stockWord), uint64(0)
	if order == wire.BigEndian {
		want = bits.ReverseBytes64(want)
	}
	switch {
	case p.positional:
		want, step = p.seed, stride
	case p.check == wire.CheckSimple: // only these two words are the same for every page size
		return errors.Join(verifyWords(b[:wordSize], 0, want, 0), verifyWords(b[len(b)-wordSize:], len(b)-wordSize, want, 0))
	case p.check != wire.CheckFull:
		return nil
	case le.Uint64(b) == want && bytes.Equal(b[wordSize:], b[:len(b)-wordSize]):
		return nil
	}
	return verifyWords(b, 0, want, step)
}

func verifyWords(b []byte, offset int, want, step uint64) error {
	end := offset + len(b)
	for len(b) >= 4*wordSize {
		wrongBits := (le.Uint64(b) ^ want) | (le.Uint64(b[8:]) ^ (want + step)) | (le.Uint64(b[16:]) ^ (want + 2*step)) | (le.Uint64(b[24:]) ^ (want + 3*step))
		if wrongBits != 0 {
			break // the loop below finds the word
		}
		b, want = b[4*wordSize:], want+4*step
	}
	for ; len(b) > 0; b, want = b[wordSize:], want+step {
		if got := le.Uint64(b); got != want {
			return fmt.Errorf("%w: at byte %d it holds %#016x, not %#016x", ErrCorrupt, end-len(b), got, want)
		}
	}
	return nil
}
