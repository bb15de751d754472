package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"
)

// retryForever is the count of receiver-not-ready retries that has no end.
const retryForever = 7

type kernelID struct {
	fabric  *kernelFabric
	number  uint32
	path    Path
	connect pendingConnect
}

// kernelQP is a queue pair that the kernel's CM can connect.
type kernelQP interface {
	Number() uint32
	sharesReceives() bool
	modify(qpState, *qpAttributes) error
}

var errForeignQP = errors.New("the queue pair belongs to another fabric")

func (id *kernelID) call(what string, cmd command, in []byte) error {
	return describe(what, id.fabric.call(cmd, in, nil, nil))
}

func (id *kernelID) query(what string, cmd command, value uint32, out []byte) error {
	in := queryCommand{id: id.number, value: value}
	return describe(what, id.fabric.call(cmd, bytesOf(&in), &in.response, out))
}

func describe(what string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

func (id *kernelID) setOption(what string, name uint32, value []byte) error {
	in := optionCommand{id: id.number, level: optionLevelID, name: name, length: uint32(len(value))}
	return describe(what, id.fabric.call(cmdSetOption, bytesOf(&in), &in.value, value))
}

func (id *kernelID) SetPath(path Path) error {
	id.path = path
	if !path.HasTOS {
		return nil
	}
	return id.setOption("set the traffic class", optionTOS, []byte{path.TOS})
}

func (id *kernelID) Bind(local netip.AddrPort, shared bool) error {
	if shared {
		if err := id.setOption("share the port", optionReuseAddr, bytesOf(new(int32(1)))); err != nil {
			return err
		}
	}
	return id.call("bind "+local.String(), cmdBind, bytesOf(&bindCommand{addr: newSockaddr(local), id: id.number}))
}

func (id *kernelID) Listen(backlog int) error {
	return id.call("listen", cmdListen, bytesOf(&valueCommand{id.number, uint32(backlog)}))
}

func (id *kernelID) ResolveAddr(local netip.Addr, remote netip.AddrPort, timeout time.Duration) error {
	in := resolveAddrCommand{newSockaddr(netip.AddrPortFrom(local, 0)), newSockaddr(remote), id.number, uint32(timeout.Milliseconds())}
	return id.call("resolve address", cmdResolveAddr, bytesOf(&in))
}

func (id *kernelID) ResolveRoute(timeout time.Duration) error {
	return id.call("resolve route", cmdResolveRoute, bytesOf(&valueCommand{id.number, uint32(timeout.Milliseconds())}))
}

func (id *kernelID) Binding() (Binding, error) {
	out := routeResponse{deviceIndex: noDeviceIndex} // old kernels leave it alone
	if err := id.query("query route", cmdQueryRoute, 0, bytesOf(&out)); err != nil {
		return Binding{}, err
	}
	route := Binding{Local: ParseSockaddr(out.src[:]), Remote: ParseSockaddr(out.dst[:]), Port: out.port}
	if out.port != 0 {
		route.Device = DeviceKey{isFromCM: true, index: out.deviceIndex, guid: out.guid}
	}
	return route, nil
}

// advance takes qp through states, with the attributes that the CM has learnt so far.
func (id *kernelID) advance(qp QP, states ...qpState) (kernelQP, error) {
	kernel, ok := qp.(kernelQP)
	if !ok {
		return nil, errForeignQP
	}
	for _, state := range states {
		var attributes qpAttributes
		if err := id.query("query queue pair attributes", cmdInitQPAttr, uint32(state), bytesOf(&attributes)); err != nil {
			return nil, err
		}
		if err := kernel.modify(state, &attributes); err != nil {
			return nil, err
		}
	}
	return kernel, nil
}

func (id *kernelID) Init(qp QP) error {
	_, err := id.advance(qp, qpInit)
	return err
}

func (id *kernelID) offer(qp kernelQP, privateData []byte) (connectCommand, error) {
	in := connectCommand{id: id.number, param: connParam{
		qpNumber: qp.Number(), flowControl: 1, retries: id.path.Retries, rnrRetries: id.path.NotReadyRetries, valid: 1,
	}}
	if qp.sharesReceives() {
		in.param.shared, in.param.rnrRetries = 1, retryForever // the credits promise more buffers than there are
	}
	var err error
	in.param.privateDataLen, err = putPrivateData(&in.param.privateData, privateData)
	return in, err
}

func putPrivateData(to *[maxPrivateData + 1]byte, data []byte) (uint8, error) {
	if len(data) > maxPrivateData {
		return 0, fmt.Errorf("%d bytes of private data, above %d", len(data), maxPrivateData)
	}
	return uint8(copy(to[:], data)), nil
}

func (id *kernelID) Connect(qp QP, privateData []byte) error {
	kernel, err := id.advance(qp)
	if err != nil {
		return err
	}
	in, err := id.offer(kernel, privateData)
	if err != nil {
		return err
	}
	closed := id.fabric.raw.Control(func(fd uintptr) { err = id.connect.call(fd, &in) })
	return describe("connect", cmp.Or(closed, err))
}

// Interrupt may be called from any goroutine.
func (id *kernelID) Interrupt() { id.connect.interrupt() }

func (id *kernelID) Establish(qp QP) error {
	// INIT again: the first one, made before the connect, granted no remote access.
	if _, err := id.advance(qp, qpInit, qpReadyToReceive, qpReadyToSend); err != nil {
		return err
	}
	return id.call("establish", cmdAccept, bytesOf(&acceptCommand{connectCommand: connectCommand{id: id.number}}))
}

func (id *kernelID) Accept(token uint64, qp QP, privateData []byte) error {
	kernel, err := id.advance(qp, qpInit, qpReadyToReceive, qpReadyToSend)
	if err != nil {
		return err
	}
	in, err := id.offer(kernel, privateData)
	if err != nil {
		return err
	}
	return id.call("accept", cmdAccept, bytesOf(&acceptCommand{token, in}))
}

func (id *kernelID) Reject(privateData []byte) (err error) {
	in := rejectCommand{id: id.number}
	if in.privateDataLen, err = putPrivateData(&in.privateData, privateData); err != nil {
		return err
	}
	return id.call("reject", cmdReject, bytesOf(&in))
}

func (id *kernelID) Notify() error {
	return id.call("notify", cmdNotify, bytesOf(&valueCommand{id.number, eventCommEst}))
}

func (id *kernelID) Disconnect() error {
	return id.call("disconnect", cmdDisconnect, bytesOf(&id.number))
}

func (id *kernelID) Destroy() error {
	var eventsReported uint32
	return id.query("destroy CM id", cmdDestroyID, 0, bytesOf(&eventsReported))
}
