package daemon

// The kernel's LNet comes first: a host must be able to mount, whenever it loads its modules.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/nid"
)

// kernelPoll is between looks for a kernel's LNet that has started after the daemon.
const kernelPoll = 2 * time.Second

// ErrNameANet says that the default net is not the daemon's to take.
var ErrNameANet = errors.New("name a net with --networks, --nid or --config, or run with '--networks none'")

// checkDefaultNet refuses a net that nobody has asked for, if the kernel's LNet will need it.
func checkDefaultNet(node *lnet.Config) error {
	h, err := config.ThisHost()
	if err != nil {
		return err
	}
	evidence := config.KernelNeeds(os.DirFS("/"), h, node, os.Geteuid() == 0)
	if len(evidence) == 0 {
		return nil
	}
	return fmt.Errorf("no net is named, and tcp on %s could keep the kernel's LNet from starting, which this host is set up for (%s): %w",
		node.Interfaces[0].Name, strings.Join(evidence, ", "), ErrNameANet)
}

// watchKernel gives up each tcp interface whose address the kernel's LNet takes. The kernel can bind a port on which
// root listens. The daemon would then get the kernel's connections, and its own would make servers drop the kernel's.
func (d *daemon) watchKernel(ctx context.Context) {
	for sched.Sleep(ctx, kernelPoll) == nil {
		d.yieldToKernel()
	}
}

func (d *daemon) yieldToKernel() {
	own := slices.DeleteFunc(d.node.NIDs(), func(id nid.NID) bool { return id.Net().Type != nid.TCP })
	if len(own) == 0 {
		return
	}
	kernels := host.KernelNIDs(nid.TCP, config.TCPPorts(new(d.node.Settings()))...)
	for _, id := range own {
		if slices.ContainsFunc(kernels, func(k nid.NID) bool { return k.Addr() == id.Addr() }) {
			err := d.admin.DeleteInterface(id)
			d.audit.Error("giving up an interface, since the kernel's LNet has taken its address", zap.Stringer("ni", id), zap.Error(err))
		}
	}
}
