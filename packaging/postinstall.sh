#!/bin/sh
# The service is neither enabled nor started: the kernel's LNet may have this host's ports.
# One that is running moves to the new program.
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload && systemctl try-restart lnetd.service || :
fi
