package mgs

// For imperative recovery the MGS keeps a table of the NIDs with which each target has last started.
// Lustre 2.17 turns to it for a target whose server in the log is on no net of the client.

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

const (
	bulkPortal = 33
	// The table comes in parts of up to tablePages pages. No file system's takes maxTableParts.
	pageBits, tablePages, maxTableParts = 12, 64, 1024

	recoveryTable = 2
	entryOfOST    = 2
)

type tableRequest struct {
	Name              [64]byte
	From              uint64 // the first version that is wanted
	Kind              uint16
	NIDSize, PageBits uint8
	Pages             uint32
}

type tableReply struct{ Reached, Newest uint64 }

type tableEntry struct {
	Version                      uint64
	_, Index, Length             uint32
	Kind, IsLarge, NIDSize, NIDs uint8
}

// relocate marks the targets that are off the client's nets, and gives each the server that runs it now, if that is on one.
// It reads the table only then: a transfer that is lost holds one of the MGS's threads for a time.
func (c *Client) relocate(ctx context.Context, fileSystem string, targets []Target, hasNet func(nid.NID) bool) error {
	lost := map[string]*Target{}
	for i, t := range targets {
		targets[i].IsOffNet = len(t.Servers) > 0 && !slices.ContainsFunc(t.Servers[0], hasNet)
		if targets[i].IsOffNet && !t.Inactive {
			lost[t.Name] = &targets[i]
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return c.readTable(ctx, fileSystem, func(suffix string, nids []nid.NID) {
		isKnown := func(server []nid.NID) bool { return slices.Equal(server, nids) }
		if t := lost[fileSystem+suffix]; t != nil && slices.ContainsFunc(nids, hasNet) && !slices.ContainsFunc(t.Servers, isKnown) {
			t.Servers[0] = nids
		}
	})
}

func (c *Client) readTable(ctx context.Context, fileSystem string, add func(suffix string, nids []nid.NID)) error {
	request := tableRequest{From: 1, Kind: recoveryTable, NIDSize: nid.LargeSize, PageBits: pageBits, Pages: tablePages}
	copy(request.Name[:], fileSystem+"-cliir")
	for range maxTableParts {
		reply, entries, err := c.readTablePart(ctx, request)
		if err == nil {
			err = parseTable(entries, add)
		}
		if err != nil {
			return fmt.Errorf("reading where the targets run now: %w", err)
		}
		if reply.Reached >= reply.Newest {
			return nil
		}
		request.From = reply.Reached + 1
	}
	return malformed("its table of targets does not end")
}

func (c *Client) readTablePart(ctx context.Context, request tableRequest) (tableReply, []byte, error) {
	x, parts := c.newExchange(), make(chan []byte, maxTries)
	defer x.close()
	x.expect = func(id uint64) error {
		room := lnet.MD{Buffer: make([]byte, tablePages<<pageBits), Put: true, Threshold: 1}
		return x.hold(c.Node.Attach(bulkPortal, lnet.Match{Bits: id}, room, func(e lnet.Event) {
			if e.Kind == lnet.EventPut && e.Err == nil {
				parts <- e.Data
			}
		}))
	}
	answer, err := x.repeat(ctx, opReadTable, encode(request))
	if err != nil {
		return tableReply{}, nil, err
	}
	reply, err := decode[tableReply](answer.buffers[0], "place in the table")
	select {
	case entries := <-parts:
		return reply, entries, err
	case <-ctx.Done():
		return reply, nil, ErrNoEvidence
	}
}

func parseTable(b []byte, add func(suffix string, nids []nid.NID)) error {
	for len(b) > 0 {
		entry, err := decode[tableEntry](b, "table entry")
		if err != nil {
			return err
		}
		size := 8
		if entry.IsLarge != 0 {
			size = nid.LargeSize
		}
		start := binary.Size(entry)
		end := start + size*int(entry.NIDs)
		if int(entry.NIDSize) != size || uint64(end) > uint64(entry.Length) || uint64(entry.Length) > uint64(len(b)) {
			return malformed("a table entry of %d bytes has %d NIDs of %d", entry.Length, entry.NIDs, entry.NIDSize)
		}
		var nids []nid.NID
		for field := range slices.Chunk(b[start:end], size) {
			id := nid.FromShort(order.Uint64(field))
			if entry.IsLarge != 0 {
				id, _ = nid.FromLarge([nid.LargeSize]byte(field))
			}
			if id.IsValid() && len(nids) < maxNIDsOfNode {
				nids = append(nids, id)
			}
		}
		kind := "MDT"
		if entry.Kind == entryOfOST {
			kind = "OST"
		}
		add(fmt.Sprintf("-%s%04x", kind, entry.Index), nids)
		b = b[entry.Length:]
	}
	return nil
}
