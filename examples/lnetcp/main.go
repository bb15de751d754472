// Command lnetcp copies a file between two nodes over all their rails, and goes on when one fails.
//
//	lnetcp serve 'o2ib(ib0,ib1)' FILE
//	lnetcp fetch 'o2ib(ib0,ib1)' 192.0.2.2@o2ib FILE
package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

const (
	portal = 40
	// An offset has 32 bits, so the file is offered in segments, whose match bits are their number.
	segmentSize = 1 << 30
	summaryBits = ^uint64(0) // the file's size, and its SHA-256
	summarySize = 8 + sha256.Size
	streams     = 8
)

func serve(ctx context.Context, node *lnet.Node, path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	offer := func(bits uint64, buffer []byte) error {
		_, err := node.Attach(portal, lnet.Match{Bits: bits}, lnet.MD{Buffer: buffer, Get: true, RemoteOffset: true}, func(lnet.Event) {})
		return err
	}
	for at := 0; at < len(data); at += segmentSize {
		if err := offer(uint64(at/segmentSize), data[at:min(at+segmentSize, len(data))]); err != nil {
			return err
		}
	}
	sum := sha256.Sum256(data)
	if err := offer(summaryBits, append(binary.LittleEndian.AppendUint64(nil, uint64(len(data))), sum[:]...)); err != nil {
		return err
	}
	log.Printf("serving %d bytes at %v", len(data), node.NIDs())
	<-ctx.Done()
	return nil
}

// read fills a buffer. Reading twice does no harm, so the node may repeat it on another rail.
func read(ctx context.Context, node *lnet.Node, from nid.NID, bits uint64, offset int64, into []byte) error {
	target := lnet.Target{NID: from, Portal: portal, MatchBits: bits, Offset: uint32(offset)}
	_, err := node.Get(ctx, target, into, lnet.GetOptions{Exact: true, Repeatable: true})
	return err
}

func fetch(ctx context.Context, node *lnet.Node, from nid.NID, path string) (err error) {
	summary := make([]byte, summarySize)
	if err := read(ctx, node, from, summaryBits, 0, summary); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size := int64(binary.LittleEndian.Uint64(summary))
	if err := fetchPieces(ctx, node, from, file, size); err != nil {
		return err
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return err
	}
	if string(sum.Sum(nil)) != string(summary[8:]) {
		return fmt.Errorf("%s differs from the original", path)
	}
	stats := node.Stats()
	log.Printf("copied %d bytes, with %d failovers and %d resends", size, stats.Failovers, stats.Resends)
	return nil
}

func fetchPieces(ctx context.Context, node *lnet.Node, from nid.NID, file *os.File, size int64) error {
	memory, err := node.Alloc(streams * lnet.MTU)
	if err != nil {
		return err
	}
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for i := range streams {
		group.Go(func() (err error) {
			for err == nil {
				at := taken.Add(lnet.MTU) - lnet.MTU
				if at >= size {
					break
				}
				piece := memory.Bytes()[i*lnet.MTU:][:min(lnet.MTU, size-at)]
				if err = read(ctx, node, from, uint64(at/segmentSize), at%segmentSize, piece); err == nil {
					_, err = file.WriteAt(piece, at)
				}
			}
			return err
		})
	}
	return errors.Join(group.Wait(), memory.Free())
}

func run(args []string) (err error) {
	serves := len(args) == 3 && args[0] == "serve"
	if !serves && (len(args) != 4 || args[0] != "fetch") {
		return errors.New("usage: lnetcp serve NETWORKS FILE, or lnetcp fetch NETWORKS NID FILE")
	}
	interfaces, err := lnet.ParseNetworks(args[1])
	if err != nil {
		return err
	}
	node, err := lnet.New(lnet.Config{Interfaces: interfaces})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close(context.Background())) }()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if serves {
		return serve(ctx, node, args[2])
	}
	from, err := nid.Parse(args[2])
	if err != nil {
		return err
	}
	return fetch(ctx, node, from, args[3])
}

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
