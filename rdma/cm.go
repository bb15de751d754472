package rdma

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const cmPath = "/dev/infiniband/rdma_cm"

// kernelFabric talks to the kernel's CM directly. librdmacm would keep a device
// open, which blocks its removal, and would change queue pairs behind our back.
type kernelFabric struct {
	file *os.File
	raw  syscall.RawConn
}

// Open returns the real fabric. If the host or the build lacks something, the
// error wraps [ErrUnavailable] and gives the remedy.
func Open() (Fabric, error) {
	if err := loadVerbs(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(cmPath, os.O_RDWR|unix.O_NONBLOCK, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: no RDMA device (%s is missing); load the adapter's driver and 'modprobe rdma_ucm', or use a tcp network", ErrUnavailable, cmPath)
	case err != nil:
		return nil, fmt.Errorf("%w: %w; give this user or container access to /dev/infiniband", ErrUnavailable, err)
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &kernelFabric{file, raw}, nil
}

func (f *kernelFabric) Close() error { return f.file.Close() }

func (f *kernelFabric) OpenDevice(key DeviceKey) (Device, error) { return openDevice(key) }

func bytesOf[T comparable](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}

// write issues one command. If out is not empty, the kernel fills it through the address in *response.
func write(fd uintptr, cmd command, in []byte, response *uint64, out []byte) error {
	if len(out) > 0 {
		var pin runtime.Pinner
		pin.Pin(&out[0])
		defer pin.Unpin()
		*response = Addr(out)
	}
	message := slices.Concat(bytesOf(&commandHeader{cmd, uint16(len(in)), uint16(len(out))}), in)
	for {
		if _, err := unix.Write(int(fd), message); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (f *kernelFabric) call(cmd command, in []byte, response *uint64, out []byte) (err error) {
	if closed := f.raw.Control(func(fd uintptr) { err = write(fd, cmd, in, response, out) }); closed != nil {
		return closed
	}
	return err
}

func (f *kernelFabric) NewID(token uint64) (ID, error) {
	id := &kernelID{fabric: f, path: DefaultPath()}
	in := createIDCommand{uid: token, portSpace: portSpaceTCP, qpType: qpTypeRC}
	if err := f.call(cmdCreateID, bytesOf(&in), &in.response, bytesOf(&id.number)); err != nil {
		return nil, fmt.Errorf("create CM id: %w", err)
	}
	return id, nil
}

func (f *kernelFabric) NextEvent() (CMEvent, error) {
	var (
		response uint64
		out      eventResponse
		err      error
	)
	// Asking for an event is a write, but readiness is reported as for a read.
	if closed := f.raw.Read(func(fd uintptr) bool {
		err = write(fd, cmdGetEvent, bytesOf(&response), &response, bytesOf(&out))
		return !errors.Is(err, unix.EAGAIN)
	}); closed != nil {
		return CMEvent{}, closed
	}
	if err != nil {
		return CMEvent{}, fmt.Errorf("read CM event: %w", err)
	}
	event := CMEvent{
		Token: out.uid, Type: EventType(out.event), Status: int(out.status),
		PrivateData: out.param.privateData[:out.param.privateDataLen],
	}
	if event.Type == ConnectRequest {
		event.Request = &kernelID{fabric: f, number: out.id, path: DefaultPath()}
	}
	return event, nil
}
