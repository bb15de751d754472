package rdma_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/lnetd/lnetd/rdma"
)

func TestRejects(t *testing.T) {
	seen := map[string]int{}
	for reason := 1; reason <= 35; reason++ {
		text := (&rdma.RejectError{Reason: reason}).Text()
		if seen[text] != 0 || (text == "unknown reason") != (reason == 34) {
			t.Errorf("reason %d reads %q, want a text of its own", reason, text)
		}
		seen[text] = reason
	}
	for _, c := range []struct {
		err                     rdma.RejectError
		text                    string
		application, noListener bool
	}{
		{rdma.RejectError{Reason: 8, PrivateData: make([]byte, 148)}, "no listener", false, true},
		{rdma.RejectError{Reason: 28}, "refused by the application", true, false},
		{rdma.RejectError{Reason: 10}, "stale connection", false, false},
		{rdma.RejectError{Reason: 9999}, "unknown reason", false, false},
		{rdma.RejectError{Reason: -111}, "connection refused", false, true},
		{rdma.RejectError{Reason: -104, PrivateData: []byte{1}}, "connection reset by peer", true, false},
	} {
		if e := &c.err; e.Text() != c.text || e.ByApplication() != c.application || e.NoListener() != c.noListener {
			t.Errorf("%v: application %v, no listener %v; want %q, %v, %v", e, e.ByApplication(), e.NoListener(), c.text, c.application, c.noListener)
		}
	}
	if err := (rdma.CMEvent{Type: rdma.AddrError, Status: -110}); !errors.Is(err, syscall.ETIMEDOUT) {
		t.Errorf("the error is %v, want it to match ETIMEDOUT", err)
	}
}
