package test

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/bench"
)

const (
	slurmConf = `ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/tmp/slurmctld
SlurmdSpoolDir=/tmp/slurmd
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=node[008-011] CPUs=2
PartitionName=all Nodes=ALL Default=YES`
	firstSlurmNode, slurmNodes = 8, 4
)

// startSlurm returns a controller and its nodes, each a sandbox with the package installed, and all with the folder home.
func startSlurm(t *testing.T, dist, home string) (head sandbox, nodes []sandbox) {
	t.Helper()
	const setUp = `set -e
		{ echo 127.0.0.1 localhost; echo 192.0.2.1 head; for n in 8 9 10 11; do printf '192.0.2.%d node%03d\n' $n $n; done; } >/etc/hosts
		mkdir -p /etc/slurm /tmp/slurmctld /tmp/slurmd
		echo '` + slurmConf + `' >/etc/slurm/slurm.conf; echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
		install -d -o munge /run/munge; setpriv --reuid munge --regid munge --clear-groups /usr/sbin/munged --force`
	head = newHub(t, "head", 1, dist, home)
	head.sh(setUp)
	head.start("slurmctld -D")
	for n := firstSlurmNode; n < firstSlurmNode+slurmNodes; n++ {
		node := head.addNode(fmt.Sprintf("node%03d", n), n, dist, home)
		node.sh(setUp)
		node.start("slurmd -D")
		nodes = append(nodes, node)
	}
	head.await(fmt.Sprintf("[ $(sinfo --noheader --Node --responding --states idle | wc -l) = %d ]", slurmNodes))
	return head, nodes
}

// slurmJob is a run of the packaged batch script, by an ordinary user.
type slurmJob struct {
	head       sandbox
	id, report string
}

func submit(head sandbox, home, arguments string) slurmJob {
	head.t.Helper()
	id := strings.TrimSpace(head.sh("cd " + home + " && " + asNobody + "sbatch --parsable --nodelist 'node[008-011]' /usr/share/lnetd/lnetd-matrix.sbatch " + arguments))
	return slurmJob{head, id, home + "/lnetd-matrix-" + id}
}

// ends waits for the job, and returns the pairs in its report that moved data without an error.
func (j slurmJob) ends(exitCode int) (healthy []string) {
	j.head.t.Helper()
	j.head.await("squeue --noheader --states all --jobs " + j.id + " --format %T | grep -v -e PENDING -e CONFIGURING -e RUNNING")
	j.head.prints("cat "+j.report+"/../slurm-"+j.id+".out "+j.report+"/serve.log; scontrol show job "+j.id, fmt.Sprintf(" ExitCode=%d:0", exitCode))
	j.head.prints("cat "+j.report+"/matrix.html", "192.0.2.8@tcp to 192.0.2.9@tcp: ")
	records, err := csv.NewReader(strings.NewReader(j.head.sh("cat " + j.report + "/matrix.csv"))).ReadAll()
	must(j.head.t, err)
	for _, record := range records[1:] {
		field := func(name string) string { return record[slices.Index(records[0], name)] }
		if field("errors") == "0" && field("bytes") != "0" {
			healthy = append(healthy, field("from")+" "+field("to"))
		}
	}
	return healthy
}

func testSlurm(t *testing.T, dist string) {
	home := publicDir(t)
	head, nodes := startSlurm(t, dist, home)
	const quick = "'tcp(eth0)' --duration 300ms --warmup 0 --slow-below 0" // the nodes share two cores
	last := nodes[slurmNodes-1]

	job := submit(head, home, quick)
	if healthy := job.ends(0); len(healthy) != 12 {
		t.Errorf("want all 12 pairs measured, got %q", healthy)
	}
	head.prints("cat "+job.report+"/nodes "+job.report+"/matrix.txt", "192.0.2.11@tcp # node011\n", "write 1M x8 in MiB/s")
	last.await("! pidof lnetd && ! ls /tmp/lnetd-matrix*")

	t.Log("a node without the interface")
	last.sh("ip link set eth0 down && ip link set eth0 name other0 up")
	job = submit(head, home, quick)
	if healthy := job.ends(1); len(healthy) != 6 {
		t.Errorf("want the 6 pairs of the other nodes measured, got %q", healthy)
	}
	head.prints("cat "+home+"/slurm-"+job.id+".out", "lnetd did not start on node011", "no such interface: eth0")
	last.sh("ip link set other0 down && ip link set other0 name eth0 up")

	t.Log("Slurm's own node list as the target")
	for _, node := range nodes {
		node.serve("--selftest")
	}
	list := strings.TrimSpace(head.sh("sinfo --noheader --format %N"))
	results := parseLines[bench.Result](t, head.sh("lnetd bench --json --matrix --slow-below 0 --op ping --duration 50ms --warmup 0 '"+list+",-node009@tcp'"))
	const want = "[192.0.2.8@tcp 192.0.2.10@tcp 192.0.2.11@tcp]"
	if got := fmt.Sprint(bench.Matrices(results)[0].Nodes); got != want {
		t.Errorf("%s without node009 gave %s, want %s", list, got, want)
	}

	t.Log("a node that drops off the network")
	job = submit(head, home, "'tcp(eth0)' --duration 2s --warmup 0")
	last.await("lnetd conn show --socket /tmp/lnetd-matrix-" + job.id + ".sock | grep established")
	head.refuses("lnetd ping --accept-port 10988 192.0.2.11@tcp", "hung up") // the controller is not in the job
	head.sh("ip link set node011 nomaster")
	if healthy := slices.DeleteFunc(job.ends(1), func(pair string) bool { return strings.Contains(pair, ".11@") }); len(healthy) != 6 {
		t.Errorf("want the 6 pairs of the other nodes measured, got %q", healthy)
	}
	head.prints("cat "+job.report+"/matrix.txt", "the node 192.0.2.11@tcp was lost")
}
