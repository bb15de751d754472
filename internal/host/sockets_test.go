package host

import (
	"io"
	"net"
	"net/netip"
	"testing"
)

func TestSocketsAreListedWithTheirCounts(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.9:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	server := netip.MustParseAddrPort(listener.Addr().String())
	client, err := net.Dial("tcp", server.String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	if _, err := io.WriteString(client, "ping"); err != nil {
		t.Fatal(err)
	}
	sockets := Sockets(server.Port())
	for _, s := range sockets {
		if s.Remote == server.Addr() && s.Segments == 1+s.Retransmits && s.MinRTT > 0 {
			return
		}
	}
	t.Errorf("want the client's socket, which has sent a segment, in %+v", sockets)
}
