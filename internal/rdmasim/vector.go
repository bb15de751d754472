package rdmasim

import "github.com/lnetd/lnetd/rdma"

// NewCQOnVector implements [rdma.VectorDevice]. A simulated device has no interrupts, so all vectors are alike.
func (d *device) NewCQOnVector(entries, _ int) (rdma.CQ, error) { return d.NewCQ(entries) }
