package doctor

import (
	"strings"

	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

// modules says whether a mount would find Lustre's. lnetd needs none, so their lack is a problem only on a host that is meant to mount.
func (e *exam) modules() {
	const remedy = "to mount, install or rebuild Lustre's client for this kernel, or boot one that has it"
	e.topic = "modules"
	m := e.kernel.Modules()
	isMeant := config.IsMeantToMount(e.root) || len(m.Elsewhere) > 0
	switch {
	case m.Mismatch != "":
		e.report(problemIf(e.mayUseRDMA()), "rebuild Lustre's modules for the OFED that is installed", "%s", m.Mismatch)
	case m.Loaded:
		e.ok("Lustre %s is loaded in %s", m.Version, m.Release)
	case m.HasLustre():
		e.ok("the running kernel, %s, has Lustre's modules", m.Release)
	case m.AreMissing():
		e.report(problemIf(isMeant), remedy, "%s", m.Lack())
	default:
		e.report(Warning, "in a container, run this on the host; otherwise, "+remedy, "no modules of the running kernel, %s, are in sight, so Lustre's are not either", m.Release)
	}
}

// mounted looks at the connections of the file systems that this host has mounted.
func (e *exam) mounted() {
	e.topic = "mounts"
	imports, err := e.kernel.SettledImports("*")
	broken := kernel.Disconnected(imports)
	switch {
	case err != nil:
		e.report(Unknown, "see 'dmesg'", "the mounted clients cannot be read: %v", err)
	case len(broken) > 0:
		e.report(Problem, "'lnetd check' finds the cause, and 'dmesg' shows an eviction", "%d of %d targets are not connected: %s",
			len(broken), len(imports), strings.Join(broken[:min(len(broken), maxListed)], ", "))
	case len(imports) > 0:
		e.ok("the connections to all %d targets work", len(imports))
	case e.kernel.HasMounted():
		e.report(Unknown, "run this as root", "a file system is mounted, and its connections were not seen")
	}
}
