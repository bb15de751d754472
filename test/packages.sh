#!/bin/sh
# Installs the Debian packages that the tests and the lab need, and any that are named, and says so first.
set -eu

wanted="qemu-system-x86 busybox-static cpio kmod iproute2 ibverbs-providers libibverbs-dev
	perftest rdmacm-utils iperf3 ucx-utils tcpdump tshark git man-db rpm nftables $*"

if ! command -v apt-get >/dev/null; then
	echo "This is not Debian, so nothing is installed. Tests that need these will say so:" $wanted
	exit
fi

missing=
for package in $wanted; do
	dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
# The lab downloads its kernel, which needs the package lists.
if [ -z "$missing" ] && apt-cache show linux-image-amd64 >/dev/null 2>&1; then
	exit
fi

echo "Updating the package lists, and installing with apt-get:${missing:- nothing}"
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
# Tests start the daemons that they need. A package must not, on a machine that has no policy of its own.
policy=/usr/sbin/policy-rc.d
if [ -n "$missing" ] && [ ! -e $policy ] && printf '#!/bin/sh\nexit 101\n' | $sudo install /dev/stdin $policy; then
	trap '$sudo rm -f $policy' EXIT
	trap 'exit 1' INT TERM
fi
if ! { $sudo apt-get update -qq &&
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing; }; then
	echo "They could not be installed. Tests that need them will say so."
	[ -z "${CI:-}" ]
fi
