package mgs

// A log is a header block and then blocks of numbered records. A bitmap in the header says which records still count.

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"
)

const (
	blockSize = 8192
	plainLog  = 4

	kindHeader, kindConfiguration = 0x10645539, 0x10620000
	// recordTailSize is that of the length and index that end each record.
	recordTailSize = 8
	// userBodySize is that of a buffer which newer servers expect after a log's name.
	userBodySize = 216
)

// cursor is a place in a log. The server moves it on.
type cursor struct {
	Log                                     [20]byte
	Context, Flags, Index, LastRead, Length uint32
	Offset                                  uint64
}

type recordHeader struct{ Length, Index, Kind, _ uint32 }

type logHeader struct {
	Record                    recordHeader
	_                         uint64
	Count, BitmapAt, _, Flags uint32
}

// index says which records a log has. Its size bounds them to about 65,000.
type index struct {
	bitmap []byte
	last   uint32
	flags  uint32
}

func parseIndex(block []byte) (index, error) {
	header, err := decode[logHeader](block, "log header")
	if err != nil {
		return index{}, err
	}
	const bitmapEnd = blockSize - recordTailSize
	if header.Record.Kind != kindHeader || header.Record.Length != blockSize || len(block) < blockSize || header.BitmapAt >= bitmapEnd {
		return index{}, malformed("its log header is of kind %#x and %d bytes", header.Record.Kind, header.Record.Length)
	}
	i := index{bitmap: block[header.BitmapAt:bitmapEnd], last: order.Uint32(block[blockSize-4:]), flags: header.Flags}
	if i.last >= uint32(8*len(i.bitmap)) {
		return index{}, malformed("its log claims %d records", i.last)
	}
	return i, nil
}

func (i *index) has(record uint32) bool {
	return record <= i.last && i.bitmap[record/8]&(1<<(record%8)) != 0
}

// after returns the next record that counts, or 0 at the end.
func (i *index) after(record uint32) uint32 {
	for record < i.last {
		record++
		if i.has(record) {
			return record
		}
	}
	return 0
}

// readBlock passes on the configuration records from first on, and returns the highest index that the block has.
func (i *index) readBlock(block []byte, first uint32, add func(record []byte) error) (highest uint32, err error) {
	headerSize := uint32(binary.Size(recordHeader{}))
	for len(block) > 0 {
		header, err := decode[recordHeader](block, "record")
		if err != nil || header.Length == 0 { // the log's last block is not full
			break
		}
		if header.Length < headerSize+recordTailSize || header.Length > uint32(len(block)) || header.Index <= highest {
			return 0, malformed("record %d has %d bytes, and follows record %d", header.Index, header.Length, highest)
		}
		if header.Kind == kindConfiguration && header.Index >= first && i.has(header.Index) {
			if err := add(block[headerSize : header.Length-recordTailSize]); err != nil {
				return 0, err
			}
		}
		highest = header.Index
		block = block[header.Length:]
	}
	if highest < first {
		return 0, malformed("a block lacks record %d", first)
	}
	return highest, nil
}

func (c *Client) readLog(ctx context.Context, name string, add func(record []byte) error) error {
	reply, err := c.call(ctx, opOpenLog, encode(cursor{}), []byte(name+"\x00"), make([]byte, userBodySize))
	if errors.Is(err, syscall.ENOENT) {
		return ErrNoFileSystem
	}
	if err == nil {
		err = c.readOpenLog(ctx, reply.buffers[0], add)
	}
	if err != nil {
		return fmt.Errorf("reading the log %s: %w", name, err)
	}
	return nil
}

func (c *Client) readOpenLog(ctx context.Context, opened []byte, add func(record []byte) error) error {
	named, err := decode[cursor](opened, "cursor")
	if err != nil {
		return err
	}
	reply, err := c.call(ctx, opLogHeader, encode(cursor{Log: named.Log, Flags: plainLog}))
	if err != nil {
		return err
	}
	index, err := parseIndex(reply.buffers[0])
	if err != nil {
		return err
	}
	at := cursor{Log: named.Log, Flags: index.flags, Index: index.after(0), Length: blockSize, Offset: blockSize}
	for at.Index != 0 {
		reply, err := c.call(ctx, opNextBlock, encode(at))
		if err != nil {
			return err
		}
		moved, cursorErr := decode[cursor](reply.buffers[0], "cursor")
		highest, err := index.readBlock(reply.buffers[1], at.Index, add)
		if err := errors.Join(cursorErr, err); err != nil {
			return err
		}
		at.Index, at.LastRead, at.Offset = index.after(highest), moved.LastRead, moved.Offset
	}
	return nil
}
