//go:build !cgo

package rdma

import "fmt"

func loadVerbs() error {
	return fmt.Errorf("%w: this build has tcp only; build with CGO_ENABLED=1 and a C compiler for o2ib", ErrUnavailable)
}

func openDevice(DeviceKey) (Device, error) { return nil, loadVerbs() }
