package rdma

import (
	"net/netip"
	"testing"
)

func TestASockaddrIsReadAsItWasWritten(t *testing.T) {
	for written, want := range map[string]string{
		"192.0.2.1:987":          "192.0.2.1:987",
		"[2001:db8::1]:987":      "[2001:db8::1]:987",
		"[::ffff:192.0.2.1]:987": "192.0.2.1:987",
	} {
		s := newSockaddr(netip.MustParseAddrPort(written))
		if got := ParseSockaddr(s[:]); got.String() != want {
			t.Errorf("%s is read as %v, want %s", written, got, want)
		}
		if got := ParseSockaddr(s[:len(s)-1]); got.IsValid() {
			t.Errorf("a short %s is read as %v, want no address", written, got)
		}
	}
}
