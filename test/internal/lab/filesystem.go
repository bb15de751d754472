package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

const osdPlugin = "mount_osd_wbcfs.so"

var (
	// fileSystemModules are the client's modules and then the servers', each after those that it needs.
	fileSystemModules = []string{
		"obdclass.ko", "ptlrpc.ko", "fld.ko", "fid.ko", "lmv.ko", "osc.ko", "lov.ko", "mdc.ko", "mgc.ko", "lustre.ko",
		"lquota.ko", "lfsck.ko", "osd_wbcfs.ko", "mgs.ko", "mdd.ko", "mdt.ko", "lod.ko", "ofd.ko", "osp.ko",
	}
	fileSystemTools = []string{"mount.lustre", "lctl", "lfs"}
	fileSystemFiles = slices.Concat(fileSystemModules, fileSystemTools, []string{osdPlugin})
)

// MissingForFileSystem lists the files that a client and servers need, and the folder does not have.
func (l *Lustre) MissingForFileSystem() []string {
	return slices.DeleteFunc(slices.Clone(fileSystemFiles), func(name string) bool { return l.files[name] != "" })
}

// LoadFileSystem adds the client's and the servers' modules to a guest's LNet, and puts their tools on its path.
// LNet cannot be unloaded afterwards.
func (l *Lustre) LoadFileSystem(ctx context.Context, g *Guest) error {
	script := []string{"set -e", "modprobe crc-t10dif", "install -D -t /usr/lib/lustre " + l.files[osdPlugin]}
	for _, tool := range fileSystemTools {
		script = append(script, l.install(tool))
	}
	for _, module := range fileSystemModules {
		script = append(script, "insmod "+l.files[module])
	}
	_, err := g.Output(ctx, strings.Join(script, "\n"))
	return err
}

// ServeFileSystem starts an MGS, an MDT and two OSTs in the guest's memory. The guest's LNet must have the NID mgs.
// They are mounted at MGT0, MDT0, OST0 and OST1 in /run/targets.
func ServeFileSystem(ctx context.Context, g *Guest, name, mgs string) error {
	_, err := g.Output(ctx, fmt.Sprintf(`set -e; export OSD_WBC_FSNAME=%s OSD_WBC_MGS_NID=%s OSD_WBC_PRIMARY_MDT=0
		for target in MGT0 MDT0 OST0 OST1; do
			mkdir -p /run/targets/$target
			OSD_WBC_TGT_TYPE=${target%%?} OSD_WBC_INDEX=${target#???} mount.lustre lustre-wbcfs /run/targets/$target
		done
		lctl set_param 'mdt.*.identity_upcall=NONE'`, name, mgs))
	return err
}
