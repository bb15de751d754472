package mgs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/testing/mgstest"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func serve(t *testing.T, log *mgstest.Log) (*Client, *mgstest.Server) {
	t.Helper()
	n := testnet.Simulated(t, 1, 2)
	return &Client{Node: n.Start(t, 0), From: n.NID(0), To: n.NID(1)}, mgstest.Serve(t, n.Start(t, 1), "demo", log)
}

func onAnyNet(nid.NID) bool { return true }

func sampleLog() *mgstest.Log {
	return new(mgstest.Log).Add(0, "demo-MDT0000", "192.0.2.1@o2ib,2001:db8::1@tcp", "192.0.2.2@o2ib").
		Add(mgstest.Skipped, "demo-OST0000", "192.0.2.9@o2ib").Add(0, "demo-OST0000", "192.0.2.3@o2ib").
		AddCancelled("demo-OST0001", "192.0.2.4@o2ib").Add(mgstest.Inactive, "demo-OST0002", "192.0.2.5@o2ib")
}

const sampleTargets = "[{demo-MDT0000 [[192.0.2.1@o2ib 2001:db8::1@tcp] [192.0.2.2@o2ib]] false  false} " +
	"{demo-OST0000 [[192.0.2.3@o2ib]] false  false} {demo-OST0002 [[192.0.2.5@o2ib]] true  false}]"

func TestTheSizesAreLustres(t *testing.T) {
	got := fmt.Sprint(binary.Size(messageHeader{}), binary.Size(rpcBody{}), binary.Size(connectData{}), binary.Size(cursor{}), binary.Size(commandHeader{}))
	if want := "32 184 192 48 32"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEachReplyMayBeLostOnce(t *testing.T) {
	for lost := range 7 {
		synctest.Test(t, func(t *testing.T) {
			client, server := serve(t, sampleLog())
			server.DropReplies(func(request int) bool { return request == lost })
			testnet.Must(t, client.Greet(t.Context()))
			targets, err := client.Targets(t.Context(), "demo", onAnyNet)
			if got := fmt.Sprint(targets); err != nil || got != sampleTargets || server.Exports() != 0 {
				t.Errorf("without reply %d: got %s, %v and %d exports; want %s and none", lost, got, err, server.Exports(), sampleTargets)
			}
		})
	}
}

func TestALogOfManyBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := new(mgstest.Log)
		for i := range 2000 {
			log.Add(0, fmt.Sprintf("demo-OST%04x", i), fmt.Sprintf("10.0.%d.%d@o2ib", i/250, i%250))
		}
		client, _ := serve(t, log)
		targets, err := client.Targets(t.Context(), "demo", onAnyNet)
		if err != nil || len(targets) != 2000 || fmt.Sprint(targets[1999]) != "{demo-OST07cf [[10.0.7.249@o2ib]] false  false}" {
			t.Errorf("got %d targets from %d blocks, and %v; want 2000", len(targets), len(log.Blocks), err)
		}
	})
}

func TestFailuresLeaveNoExport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := serve(t, sampleLog())
		if _, err := client.Targets(t.Context(), "other", onAnyNet); !errors.Is(err, ErrNoFileSystem) || server.Exports() != 0 {
			t.Errorf("got %v and %d exports, want %v and none", err, server.Exports(), ErrNoFileSystem)
		}
		server.DropReplies(func(request int) bool { return request > 4 }) // from the second open on
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := client.Targets(ctx, "demo", onAnyNet); !errors.Is(err, ErrUnanswered) || server.Exports() != 0 {
			t.Errorf("got %v and %d exports, want %v and none", err, server.Exports(), ErrUnanswered)
		}
	})
}

func TestATargetOffNetIsLookedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := serve(t, new(mgstest.Log).Add(0, "demo-OST0000", "1@gni").Add(0, "demo-OST0001", "2@gni").Add(0, "demo-OST0002", "192.0.2.3@o2ib"))
		for index, on := range []string{"192.0.2.1@o2ib", "3@gni", "192.0.2.9@o2ib"} {
			server.Restart(uint32(index), nid.MustParse(on))
		}
		targets, err := client.Targets(t.Context(), "demo", func(id nid.NID) bool { return id.Net().Type == nid.O2IB })
		const want = "[{demo-OST0000 [[192.0.2.1@o2ib]] false  true} {demo-OST0001 [[2@gni]] false  true} {demo-OST0002 [[192.0.2.3@o2ib]] false  false}]"
		if got := fmt.Sprint(targets); err != nil || got != want {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	})
}

func TestAGreetingThatIsCutShortProvesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := serve(t, sampleLog())
		client.Service = OSS
		ctx, cancel := context.WithTimeout(t.Context(), overtakings*ackTime-ackTime/2)
		defer cancel()
		if err := client.Greet(ctx); !errors.Is(err, ErrNoEvidence) {
			t.Errorf("got %v, want %v", err, ErrNoEvidence)
		}
	})
}

func FuzzTable(f *testing.F) {
	f.Add(append(encode(tableEntry{Length: 32, NIDSize: 8, NIDs: 1}), encode(nid.MustParse("1@gni").Short())...))
	f.Fuzz(func(t *testing.T, b []byte) {
		count := 0
		if err := parseTable(b, func(_ string, nids []nid.NID) { count += len(nids) }); err == nil && 8*count > len(b) {
			t.Errorf("%d bytes gave %d NIDs", len(b), count)
		}
	})
}

func FuzzReply(f *testing.F) {
	f.Add(packMessage(fromMGC, rpcBody{Kind: kindReply}, encode(cursor{}), []byte("text")))
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := parseReply(b)
		size := 0
		for _, buffer := range m.buffers {
			size += len(buffer)
		}
		if err == nil && size > len(b) {
			t.Errorf("%d bytes gave buffers of %d", len(b), size)
		}
	})
}

func FuzzLog(f *testing.F) {
	log := sampleLog()
	f.Add(log.Header()[:128], log.Header()[blockSize-4:], log.Blocks[0])
	f.Fuzz(func(t *testing.T, start, end, block []byte) {
		header := make([]byte, blockSize)
		copy(header, start)
		copy(header[blockSize-4:], end)
		index, err := parseIndex(header)
		first := index.after(0)
		if err != nil || first == 0 {
			return
		}
		var config configuration
		highest, err := index.readBlock(block, first, config.add)
		if next := index.after(highest); err == nil && next != 0 && next <= first {
			t.Errorf("the reader goes from record %d to %d, and would never end", first, next)
		}
		for _, target := range config.list() {
			if !targetName.MatchString(target.Name + "_UUID") {
				t.Errorf("%q passes for a target's name", target.Name)
			}
		}
	})
}
