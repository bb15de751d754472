#!/bin/sh
# The service is neither enabled nor started: the kernel's LNet may have this host's ports.
# One that is running moves to the new program, if it says that it is no router.
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || :
systemctl try-restart lnetd-kernel.service || :
systemctl --quiet is-active lnetd.service || exit 0
if /usr/bin/lnetd --socket /run/lnetd/lnetd.sock routing show --json 2>/dev/null | grep -q '"state":"off"'; then
	systemctl try-restart lnetd.service || :
else
	echo "lnetd goes on running the earlier program, since it may be a router. Run 'systemctl restart lnetd' when it can be drained."
fi
