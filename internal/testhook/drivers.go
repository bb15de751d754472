// Package testhook lets the project's own benchmarks and tests replace a node's driver, without a place for that in the API.
package testhook

import (
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// DriverFabric is a fabric that only says which driver takes the place of o2ib. It has no working methods.
type DriverFabric struct {
	rdma.Fabric
	Open func(nid.NID, lnd.Host) (lnd.Driver, error)
}

// Drivers returns the argument of lnet.WithFabric that has open make the driver of each o2ib interface.
func Drivers(open func(nid.NID, lnd.Host) (lnd.Driver, error)) func() (rdma.Fabric, error) {
	return func() (rdma.Fabric, error) { return DriverFabric{Open: open}, nil }
}
