package control

import (
	"context"
	"fmt"
	"net/http"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// The routes that read the peer table. A command lists the primary NIDs and then asks for a page of peers
// at a time. Neither side holds a copy of the table, and output that nobody reads does not hold up the daemon.
const (
	// Primaries answers with a line for each peer, in order.
	Primaries Endpoint[struct{}, nid.NID] = "/v1/peers/primaries"
	// FindPeers takes up to [PageSize] NIDs, and answers with a line for each that a peer has.
	FindPeers Endpoint[[]nid.NID, lnet.PeerInfo] = "/v1/peers/find"
)

// PageSize is the most NIDs that [FindPeers] takes.
const PageSize = 256

func handlePeers(mux *http.ServeMux, node Node) {
	Primaries.serve(mux, anyUser, func(_ context.Context, _ struct{}, reply *reply[nid.NID]) error {
		for p := range node.AllPeers() {
			if err := reply.write(p.Primary); err != nil {
				return err
			}
		}
		return nil
	})
	FindPeers.serve(mux, anyUser, func(_ context.Context, nids []nid.NID, reply *reply[lnet.PeerInfo]) error {
		if len(nids) > PageSize {
			return fmt.Errorf("%d NIDs: ask for at most %d at a time", len(nids), PageSize)
		}
		for _, id := range nids {
			p, found := node.Peer(id)
			if !found {
				continue
			}
			if err := reply.write(p); err != nil {
				return err
			}
		}
		return nil
	})
}
