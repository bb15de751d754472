#!/bin/sh
# For a removal, and not an upgrade, dpkg passes "remove" and rpm passes 0.
if [ -d /run/systemd/system ] && { [ "$1" = remove ] || [ "$1" = 0 ]; }; then
	systemctl disable --now lnetd.service lnetd-kernel.service || :
fi
