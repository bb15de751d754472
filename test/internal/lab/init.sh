#!/bin/busybox sh
# The first process of a lab guest. Its root is the host's, read-only, under a
# tmpfs overlay. The kernel passes $guest, $work and $modules from its command line.
set -e
/bin/busybox --install -s /bin
mkdir -p /host /scratch /new
while read -r module; do insmod "/modules/$module"; done </modules/order

mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 root /host
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work overlay /new
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t debugfs debugfs /new/sys/kernel/debug
mount -t devtmpfs dev /new/dev
mount -t tmpfs run /new/run
mkdir -p /new/dev/shm /new/lib/modules
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 out "/new$work/out"
mount -o bind "/new$modules" /new/lib/modules

export PATH="$work/bin:/usr/sbin:/usr/bin:/sbin:/bin" HOME=/root
exec switch_root /new /bin/sh -ec '
	modprobe -a crc32_generic rdma_rxe rdma_ucm
	lab-network
	agent /dev/vport*'
