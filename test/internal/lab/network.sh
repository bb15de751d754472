#!/bin/sh
# Sets up a guest's two rails. With the argument "reset", it first undoes whatever tests have done to the network.
# The kernel passes $guest from its command line.
set -e
if [ "$1" = reset ]; then
	for device in /sys/class/infiniband/*; do
		[ ! -e "$device" ] || rdma link delete "${device##*/}"
	done
	# New interfaces have their first names and settings, and no addresses, routes or queueing disciplines.
	rmmod virtio_net
	[ ! -d /sys/module/dummy ] || rmmod dummy
	modprobe virtio_net
	ip -batch - <<-END
		rule flush
		rule add priority 32766 table main
		rule add priority 32767 table default
	END
fi
echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
echo 0 >/proc/sys/net/ipv6/conf/eth1/accept_dad
ip -batch - <<-END
	link set lo up
	link set eth0 mtu 4200 up
	link set eth1 mtu 4200 up
	address add 192.0.2.$guest/24 dev eth0
	address add 198.51.100.$guest/24 dev eth1
	address add 2001:db8::$guest/64 dev eth1
END
# The kernel takes note of a carrier up to a second late, and until then the link counts as down.
for link in /sys/class/net/eth0 /sys/class/net/eth1; do
	while grep -q down $link/operstate && grep -q 1 $link/carrier; do sleep 0.05; done
done
rdma link add rxe0 type rxe netdev eth0
rdma link add rxe1 type rxe netdev eth1
