package tcp

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func addrPortOf(addr net.Addr) netip.AddrPort {
	tcpAddr, _ := addr.(*net.TCPAddr)
	addrPort := tcpAddr.AddrPort()
	return netip.AddrPortFrom(addrPort.Addr().Unmap(), addrPort.Port())
}

func (d *driver) observe(name string, local, remote net.Addr, cause error) {
	if d.config.Observe == nil {
		return
	}
	e := lnd.Event{Time: time.Now(), Transport: nid.TCP, Local: addrPortOf(local), Remote: addrPortOf(remote), Name: name}
	if failure, ok := errors.AsType[*lnd.ConnError](cause); ok {
		cause = failure.Err
	}
	if errno, ok := errors.AsType[syscall.Errno](cause); ok {
		e.Status, cause = -int(errno), errno
	}
	if cause != nil {
		e.Reason, e.Failure = cause.Error(), true
	}
	switch {
	case name == lnd.EventRefused:
		e.Reject = "handshake refused"
	case errors.Is(cause, lnd.ErrClosed), errors.Is(cause, errPeerClosed):
		e.Name, e.Failure = lnd.EventClosing, false
	}
	d.config.Observe(e)
}

func (d *driver) observeSocket(name string, socket *net.TCPConn, cause error) {
	d.observe(name, socket.LocalAddr(), socket.RemoteAddr(), cause)
}
