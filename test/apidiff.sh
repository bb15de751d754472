#!/bin/sh
# Fails if the library's API breaks the recorded baseline. apidiff itself exits with 0 either way.
set -eu

apidiff=$1 baseline=$2
if [ ! -f "$baseline" ]; then
	echo "$baseline is missing: record it with 'make api-baseline'" >&2
	exit 1
fi
# Its notes on the internal packages that it leaves out are no finding.
output=$("$apidiff" -m -incompatible "$baseline" "$(go list -m)" 2>&1) || { echo "$output" >&2 && exit 1; }
if echo "$output" | grep -v -e '^Ignoring internal package' -e '^$' >&2; then
	echo "These changes break programs that use the library. If that is meant, run 'make api-baseline'." >&2
	exit 1
fi
echo "The API is compatible with $baseline."
