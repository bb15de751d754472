package daemon

import (
	"os"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
)

// MoveNear moves the process to the NUMA node of the interfaces' adapters, if they share one. A node that starts
// afterwards has a partition for each core there. The result is nil if the process has stayed where it was.
func MoveNear(interfaces []lnet.Interface) (*host.NUMANode, error) {
	devices := make([]string, len(interfaces))
	for i, each := range interfaces {
		address, _ := host.Find(each.Name, each.Addr) // the node reports a missing one
		devices[i] = address.Interface
	}
	node, ok := host.NUMANodeOf(os.DirFS("/sys"), devices)
	if !ok {
		return nil, nil
	}
	if moved, err := node.Enter(); !moved {
		return nil, err
	}
	return &node, nil
}

// moveNear leaves the placement to an administrator who has chosen the number of partitions.
// Nor does it follow a default interface, since the adapter that matters may be added later.
func (d *daemon) moveNear(interfaces []lnet.Interface) {
	if d.Partitions != 0 || !d.Startup.namesNets {
		return
	}
	switch node, err := MoveNear(interfaces); {
	case err != nil:
		d.log.Warn("cannot move to the adapters' NUMA node", zap.Error(err))
	case node != nil:
		d.log.Info("moved to the adapters' NUMA node", zap.Int("node", node.Number), zap.Int("cores", node.Cores.Count()))
	}
}
