#!/bin/bash
# Measures every pair of a job's nodes, and leaves the report in lnetd-matrix-JOBID/.
#
#   sbatch --nodelist 'node[001-128]' lnetd-matrix.sbatch 'o2ib(ib0)' [FLAGS OF LNETD BENCH]
#
# It needs lnetd on every node's PATH, and no privileges. The job fails unless the matrix passes.
#
#SBATCH --job-name=lnetd-matrix
#SBATCH --exclusive
#SBATCH --no-kill
set -euo pipefail

declare -r network=${1:?name one network and its interface, such as "o2ib(ib0)" or "tcp(eth0)"}
shift
declare -r report=lnetd-matrix-$SLURM_JOB_ID
# This port needs no privileges, and is neither that of the kernel's LNet nor that of lnetd's metrics.
declare -ri port=${LNETD_PORT:-10988}
export LNETD_SOCKET=/tmp/lnetd-matrix-$SLURM_JOB_ID.sock

# A task on each node, with all its cores. The end of one does not end the others.
declare -ra on_each_node=(srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1
	--overlap --whole --cpu-bind=none --mpi=none --no-kill --kill-on-bad-exit=0 --wait=0)

# Prints a flag of 'lnetd serve' for each NID that this node will have.
print_allowed() {
	lnetd config check <(echo "options lnet networks=\"$1\"") | awk '/ nid: / { print "--allow=" $NF }'
}

# Prints a line of a target file once this node's daemon is ready. A host name
# would not do, since it seldom resolves to the address on the fast network.
print_nid() {
	local nid
	while ((SECONDS < 30)); do
		if nid=$(lnetd net show 2>/dev/null | awk '/ nid: / && $NF != "0@lo" && !seen++ { print $NF }') && [[ $nid ]]; then
			echo "$nid # $SLURMD_NODENAME"
			return
		fi
		sleep 0.5
	done
	echo "lnetd did not start on $SLURMD_NODENAME" >&2
	return 1
}

# LNet has no authentication, so only the job's own nodes may connect.
declare -a allowed
mapfile -t allowed < <("${on_each_node[@]}" bash -c "$(declare -f print_allowed); print_allowed \"\$1\"" bash "$network")
if ((${#allowed[@]} == 0)); then
	echo "no node of the job has $network" >&2
	exit 1
fi

mkdir "$report"
"${on_each_node[@]}" --label lnetd serve --selftest --networks "$network" "${allowed[@]}" \
	--accept all --accept-port "$port" --service "$port" --log-level warn 2>"$report/serve.log" &
declare -ri daemons=$!
# Let the daemons remove their sockets, but do not wait for a node that has died.
trap 'timeout 5 scancel --signal=TERM "$SLURM_JOB_ID" && timeout 5 tail --pid="$daemons" -f /dev/null || :' EXIT

declare -i status=0
if ! "${on_each_node[@]}" bash -c "$(declare -f print_nid); print_nid" | sort -V >"$report/nodes"; then
	cat "$report/serve.log" >&2
	status=1
fi

# The daemon of this node is the console, and takes part too.
lnetd bench --matrix "^$report/nodes" --accept-port "$port" --service "$port" \
	--html="$report/matrix.html" --csv="$report/matrix.csv" "$@" | tee "$report/matrix.txt" || status=1
exit "$status"
