package lnet_test

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"sync"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

// A request is the size of the client's data. Its header data is the match bits of that data, and of the reply.
const (
	requestPortal, bulkPortal, replyPortal = 10, 11, 12
	requestSize                            = 4
)

// serve answers requests until ctx ends, and then finishes those that it has taken.
func serve(ctx context.Context, node *lnet.Node) error {
	var answering sync.WaitGroup
	defer answering.Wait()
	inbox := lnet.MD{Buffer: make([]byte, 256*requestSize), Put: true, MaxSize: requestSize}
	for ctx.Err() == nil {
		ended := make(chan struct{})
		handle, err := node.Attach(requestPortal, lnet.Match{}, inbox, func(e lnet.Event) {
			if e.Kind == lnet.EventPut && e.Err == nil && len(e.Data) == requestSize {
				size := binary.LittleEndian.Uint32(e.Data) // now, since the inbox is used again
				answering.Go(func() {
					if err := answer(node, &e, size); err != nil {
						log.Printf("cannot answer %v: %v", e.From, err)
					}
				})
			}
			if e.Last {
				close(ended)
			}
		})
		if err != nil {
			return err
		}
		select {
		case <-ended:
		case <-ctx.Done():
			node.Cancel(handle)
			<-ended
		}
	}
	return nil
}

// answer fetches the client's data, and replies with its checksum. The node's timeout bounds each step.
func answer(node *lnet.Node, request *lnet.Event, size uint32) error {
	ctx, data := context.Background(), make([]byte, min(size, lnet.MTU))
	if _, err := node.Get(ctx, request.ReplyTo(bulkPortal, request.HeaderData), data, lnet.GetOptions{Exact: true}); err != nil {
		return err
	}
	sum := sha256.Sum256(data)
	return node.Put(ctx, request.ReplyTo(replyPortal, request.HeaderData), sum[:], lnet.PutOptions{Ack: true})
}

// checksum is the client's side. Calls that overlap need different ids.
func checksum(ctx context.Context, node *lnet.Node, server nid.NID, id uint64, data []byte) ([]byte, error) {
	sum, match, ended := make([]byte, sha256.Size), lnet.Match{From: server, Bits: id}, make(chan error, 2)
	onEvent := func(e lnet.Event) {
		if e.Last {
			ended <- e.Err
		}
	}
	timeout := node.Settings().Timeout
	bulk, err := node.Attach(bulkPortal, match, lnet.MD{Buffer: data, Get: true, Threshold: 1, Timeout: timeout}, onEvent)
	if err != nil {
		return nil, err
	}
	reply, err := node.Attach(replyPortal, match, lnet.MD{Buffer: sum, Put: true, Threshold: 1, Timeout: timeout}, onEvent)
	if err != nil {
		node.Cancel(bulk)
		return nil, errors.Join(err, <-ended)
	}
	// With Answers, the wait ends at once if the request's path is lost.
	request, options := binary.LittleEndian.AppendUint32(nil, uint32(len(data))), lnet.PutOptions{HeaderData: id, Answers: []lnet.Handle{bulk, reply}}
	if err = node.Put(ctx, lnet.Target{NID: server, Portal: requestPortal}, request, options); err != nil {
		node.Cancel(bulk)
		node.Cancel(reply)
	}
	return sum, errors.Join(err, <-ended, <-ended)
}

// startOnLoopback starts a node that needs no privileges: its port is above 1023, and it takes connections from any port.
func startOnLoopback(id string) (*lnet.Node, error) {
	return lnet.New(lnet.Config{Interfaces: []lnet.Interface{lnet.InterfaceOf(nid.MustParse(id))}, AcceptPort: 20988, Accept: tcp.AcceptAll})
}

// A service takes small requests, fetches each client's bulk data, replies, and shuts down without cutting a request off.
func Example_service() {
	server, serverErr := startOnLoopback("127.0.8.1@tcp")
	client, clientErr := startOnLoopback("127.0.8.2@tcp")
	if err := errors.Join(serverErr, clientErr); err != nil {
		log.Fatal(err)
	}
	if err := server.SetLazy(requestPortal, true); err != nil { // for a request that comes before the first inbox
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- serve(ctx, server) }()

	sum, err := checksum(ctx, client, server.NIDs()[0], 1, make([]byte, lnet.MTU))
	fmt.Printf("%.4x %v\n", sum, err)

	stop()
	fmt.Println(<-served, server.Close(context.Background()), client.Close(context.Background()))
	// Output:
	// 30e14955 <nil>
	// <nil> <nil> <nil>
}
