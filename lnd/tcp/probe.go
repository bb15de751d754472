package tcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// Handshake proves a peer's address, listener and NID, sends one packet of full size, and hangs up.
// With a user-flagged PID in config it is a peer of its own, so another node may have its NID.
func Handshake(ctx context.Context, config Config, to nid.NID) (lnd.Handshake, error) {
	config.Port = cmp.Or(config.Port, DefaultPort)
	d := &driver{config: config, descriptors: descriptorLimit, ctx: context.WithoutCancel(ctx), incarnation: rand.Uint64() | 1, privileged: mayBindPrivileged(config.NID.Addr())}
	seen := lnd.Handshake{RemotePort: config.Port}
	err := d.probe(ctx, to, &seen)
	return seen, err
}

func (d *driver) probe(ctx context.Context, to nid.NID, seen *lnd.Handshake) error {
	if failure := d.mayDial(to); failure != nil {
		return failure
	}
	config := &d.config
	remote := netip.AddrPortFrom(to.Addr(), config.Port)
	socket, err := d.connect(ctx, remote)
	if attempt, ok := errors.AsType[*net.OpError](err); ok {
		seen.LocalPort = addrPortOf(attempt.Source).Port()
	}
	if err == nil {
		seen.LocalPort = addrPortOf(socket.LocalAddr()).Port()
		_, err = d.exchangeHellos(ctx, socket, wire.Process{NID: to, PID: wire.DefaultPID}, wire.ConnControl)
		if err == nil {
			raw, _ := socket.SyscallConn() // it fails only for a nil socket
			sendFullSize(ctx, socket, raw, to.IsLarge(), seen)
			seen.PeerMTU = offeredMTU(raw, to.IsLarge())
		}
		_ = socket.Close() // the outcome is known
	} else if !isHangUp(err) {
		return d.explain(to, lnd.StageConnect, err)
	}
	if err == nil || errors.Is(err, errTryAgain) { // only LNet with that NID says so
		return nil
	}
	failure := d.explain(to, lnd.StageHandshake, err)
	if !isHangUp(err) {
		return failure
	}
	// LNet hangs up alike on a port and on a NID, but it reads a version query only from a port that it accepts.
	switch err := d.queryVersion(ctx, remote); {
	case err == nil:
		failure.Fault, failure.Err = lnd.FaultWrongNID, fmt.Errorf("LNet answers a version query from here, but hangs up when asked for %v", to)
		failure.Advice = fmt.Sprintf("check that its net is %v ('lnetctl net show' there), and that it allows %v", to.Net(), config.NID)
	case d.privileged && (isHangUp(err) || errors.Is(err, wire.ErrMagic)):
		failure.Fault, failure.Err = lnd.FaultNotLNet, errors.New("the peer hung up, and does not answer LNet's version query")
		failure.Advice = fmt.Sprintf("check that it is LNet that listens on TCP port %d, and that no NAT changes the source port", config.Port)
	}
	return failure
}

func (d *driver) queryVersion(ctx context.Context, remote netip.AddrPort) error {
	socket, err := d.connect(ctx, remote)
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })()
	if _, err = socket.Write(wire.AppendVersionQuery(nil)); err == nil {
		_, err = wire.ReadRequest(socket)
	}
	return err
}
