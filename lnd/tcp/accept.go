package tcp

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	greetingTimeout = 5 * time.Second
	raceWait        = 2 * time.Second
)

// AcceptPolicy says who may connect.
type AcceptPolicy uint8

const (
	// AcceptSecure accepts connections from ports below 1024.
	AcceptSecure AcceptPolicy = iota
	// AcceptAll also accepts others, each as a user process named by its address and port.
	AcceptAll
	// AcceptNone does not listen.
	AcceptNone
)

var acceptNames = [...]string{"secure", "all", "none"}

func (a AcceptPolicy) String() string {
	if int(a) >= len(acceptNames) {
		return fmt.Sprintf("AcceptPolicy(%d)", uint8(a))
	}
	return acceptNames[a]
}

// MarshalText implements [encoding.TextMarshaler].
func (a AcceptPolicy) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *AcceptPolicy) UnmarshalText(text []byte) error {
	i := slices.Index(acceptNames[:], string(text))
	if i < 0 {
		return fmt.Errorf("unknown accept policy %q: choose secure, all or none", text)
	}
	*a = AcceptPolicy(i)
	return nil
}

// logRefusal closes a socket that was not taken.
func (d *driver) logRefusal(socket *net.TCPConn, cause error) {
	if cause != nil {
		d.config.Logger.Info("rejected a connection", zap.Stringer("from", socket.RemoteAddr()), zap.Error(cause))
		d.observeSocket(lnd.EventRefused, socket, cause)
		_ = socket.Close()
	}
}

func (d *driver) hello(version uint32, to wire.Process, kind wire.ConnType) wire.Hello {
	return wire.Hello{
		Version: version, Src: wire.Process{NID: d.config.NID, PID: d.config.PID}, Dst: to,
		SrcIncarnation: d.incarnation, Type: kind,
	}
}

func (d *driver) ownVersion() uint32 {
	if d.config.NID.IsLarge() {
		return wire.HelloLarge
	}
	return wire.HelloShort
}

// readRequest returns the NID that a dialer asks for.
func (d *driver) readRequest(socket *net.TCPConn) (nid.NID, error) {
	if addrPortOf(socket.RemoteAddr()).Port() > lastPrivilegedPort && d.config.Accept != AcceptAll {
		return nid.NID{}, errors.New("the source port is not privileged")
	}
	if err := socket.SetDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return nid.NID{}, err
	}
	target, err := wire.ReadRequest(socket)
	if errors.Is(err, wire.ErrVersion) { // this only tells a dialer that is about to be dropped which version we speak
		_, _ = socket.Write(wire.AppendRequest(nil, nid.NID{}))
	}
	return target, err
}

// readHello reads a dialer's HELLO, and names the process behind it.
func (d *driver) readHello(socket *net.TCPConn) (wire.Hello, error) {
	from := addrPortOf(socket.RemoteAddr())
	hello, err := wire.ReadHello(socket)
	tooOld := err == nil && hello.Version < d.ownVersion()
	if errors.Is(err, wire.ErrVersion) || tooOld {
		refusal := d.hello(d.ownVersion(), wire.Process{}, wire.ConnNone)
		_, _ = socket.Write(refusal.Append(nil)) // it only tells the dialer which version we speak
		return hello, fmt.Errorf("HELLO version %d", hello.Version)
	}
	if err != nil {
		return hello, err
	}
	if from.Port() > lastPrivilegedPort {
		hello.Src = wire.Process{NID: nid.FromAddr(from.Addr(), d.config.NID.Net()), PID: wire.UserPID | uint32(from.Port())}
	}
	switch {
	case hello.Type.Inverse() == wire.ConnNone:
		err = fmt.Errorf("unknown connection type %d", uint32(hello.Type))
	case hello.Src.NID.Net() != d.config.NID.Net():
		err = fmt.Errorf("%v is on another net", hello.Src.NID)
	case !d.host.Allow(hello.Src.NID, from.Addr()):
		err = fmt.Errorf("%v is not allowed from there", hello.Src.NID)
	}
	return hello, err
}

// wins reports whether our dial, and not the peer's, stands if both dial at once.
func (d *driver) wins(other wire.Process) bool {
	return d.privileged && other.NID.Compare(d.config.NID) < 0
}

// outwaitRace holds back the answer to a dialer that loses a race, until our connections
// are there. A 2.17 kernel that is refused while it has none can fail the messages that wait.
func (d *driver) outwaitRace(from wire.Process) (raced bool) {
	p := d.peers.Get(from)
	if p == nil || !d.wins(from) {
		return false
	}
	p.mu.Lock()
	ours := p.dial
	p.mu.Unlock()
	if ours == nil {
		return false
	}
	select {
	case <-ours.ended:
	case <-time.After(raceWait):
	}
	return true
}

// lockReported is lockPeer for a new connection: it waits until the host has heard of all that came before.
func (d *driver) lockReported(id wire.Process) *peer {
	for {
		p := d.lockPeer(id)
		if p == nil {
			return nil
		}
		p.awaitReportsLocked()
		if !p.gone && d.ctx.Err() == nil {
			return p
		}
		p.unlock()
	}
}

// lockAfterRace is lockReported after outwaitRace. The report of a loss can itself start a dial, which is then waited for too.
func (d *driver) lockAfterRace(id wire.Process) (p *peer, raced bool) {
	for {
		raced = d.outwaitRace(id)
		p = d.lockReported(id)
		if p == nil || raced || p.dial == nil || !d.wins(id) {
			return p, raced
		}
		p.unlock()
	}
}

// greet reads a newcomer's request, and passes it on if it is for another net on this address.
func (d *driver) greet(n *newcomer) error {
	target, err := d.readRequest(n.socket)
	if err == nil && target == d.config.NID {
		return d.welcome(n)
	}
	err = d.keepNewcomer(n, err)
	takeOver := func(sibling *driver) {
		if n := sibling.addNewcomer(n.socket); n != nil {
			sibling.logRefusal(n.socket, sibling.welcome(n))
		}
	}
	if err == nil && (!target.IsValid() || !d.acceptor.run(target, takeOver)) {
		err = fmt.Errorf("it asks for %v", target)
	}
	return err
}

func (d *driver) welcome(n *newcomer) error {
	hello, err := d.readHello(n.socket)
	err = d.keepNewcomer(n, err)
	if err == nil && d.config.TOS != d.acceptor.tos {
		err = d.replaceTOS(n.socket)
	}
	if err != nil {
		return err
	}
	if err := d.admit(n, hello.Src.NID); err != nil {
		refusal := d.hello(hello.Version, hello.Src, wire.ConnNone)
		refusal.DstIncarnation = hello.SrcIncarnation
		_, _ = n.socket.Write(refusal.Append(nil)) // it only tells the dialer to try again
		return err
	}
	err = d.answer(n.socket, &hello)
	if err != nil {
		d.dismiss(n.from)
	}
	return err
}

// answer attaches an incoming connection to its peer, or refuses it.
func (d *driver) answer(socket *net.TCPConn, hello *wire.Hello) error {
	c, err := d.newConnection(socket, hello, false)
	if err != nil {
		return err
	}
	p, raced := d.lockAfterRace(hello.Src)
	if p == nil {
		return lnd.ErrClosed
	}
	defer p.unlock()
	answer := d.hello(hello.Version, hello.Src, c.kind)
	answer.DstIncarnation = hello.SrcIncarnation
	var refusal error
	hasConnections := len(p.conns) > 0 && p.incarnation == hello.SrcIncarnation
	ourDialWon := raced && hasConnections
	switch {
	case d.wins(hello.Src) && (p.dial != nil || ourDialWon):
		answer.Type, refusal = wire.ConnNone, errors.New("both sides dialed at once, and ours wins")
	case hasConnections && len(p.conns) >= maxConnsPerPeer:
		d.host.LimitReached(limitPeer, p.id.NID)
		answer.Type, refusal = wire.ConnNone, fmt.Errorf("it has %d connections already", len(p.conns))
	}
	// The first write to a socket cannot block, so the answer and its effect are one step.
	if _, err := socket.Write(answer.Append(nil)); err != nil || refusal != nil {
		return errors.Join(refusal, err)
	}
	if err := socket.SetDeadline(time.Time{}); err != nil {
		return err
	}
	p.attachLocked(c, hello.SrcIncarnation)
	return nil
}
