package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/test/internal/lab"
)

// clonePath is the same in every sandbox, and the flags are the host's, so that Go's cache serves them all.
const clonePath = "/usr/src/lnetd"

var inClone = fmt.Sprintf("cd %s && export GOPROXY=off GOFLAGS='%s -buildvcs=auto' GOBIN=/usr/local/bin && ", clonePath, os.Getenv("GOFLAGS"))

// sandbox is a throwaway copy of this machine, in which a test may install things.
type sandbox struct {
	guest
	box *lab.Sandbox
}

func newSandbox(t *testing.T, hostname string, shared ...string) sandbox {
	t.Helper()
	if testing.Short() {
		t.Skip("nothing is installed with -short")
	}
	box, err := lab.NewSandbox(hostname, shared...)
	mustHaveLab(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	return sandbox{guest{box.Guest, t}, box}
}

func onHost(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = "..", &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// newBuilder returns a sandbox with a clone, from a git URL, of the working tree as it is now.
// The working tree itself is hidden there.
func newBuilder(t *testing.T, shared ...string) sandbox {
	t.Helper()
	checkout, err := filepath.Abs("..")
	must(t, err)
	s := newSandbox(t, "builder", append(strings.Split(onHost(t, "go", "env", "GOROOT", "GOMODCACHE", "GOCACHE"), "\n"), append(shared, checkout)...)...)
	onHost(t, "make", "dist-tools")
	s.sh(fmt.Sprintf(`set -e; git init -q --bare /tmp/lnetd.git
		git --git-dir /tmp/lnetd.git --work-tree '%s' add --all
		git --git-dir /tmp/lnetd.git --work-tree '%[1]s' -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm snapshot
		git clone -q file:///tmp/lnetd.git %[2]s
		mkdir %[2]s/bin; cp '%[1]s'/bin/nfpm-* %[2]s/bin
		if [ -d '%[1]s/bin/sysroots' ]; then mkdir %[2]s/bin/sysroots; mount --bind '%[1]s/bin/sysroots' %[2]s/bin/sysroots; fi
		mount -t tmpfs hidden '%[1]s'`, checkout, clonePath))
	return s
}

// publicDir returns a folder that any user of a guest can use.
func publicDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "lnetd-shared")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o777))
	return dir
}

// compile runs a line in the clone. With cold caches on a busy machine it may need more than the usual patience.
func (s sandbox) compile(line string) {
	s.t.Helper()
	_, err := s.Output(s.t.Context(), inClone+line)
	must(s.t, err)
}

// buildPackages returns a public folder with what 'make dist' writes for this machine.
func buildPackages(t *testing.T) (dist string) {
	t.Helper()
	dist = publicDir(t)
	newBuilder(t, dist).compile(fmt.Sprintf("make dist ARCHES=%s && cp dist/* %s", runtime.GOARCH, dist))
	return dist
}

// worksAsInstalled checks the lnetd on the path, as an ordinary user.
func (s sandbox) worksAsInstalled(path, commit string) {
	s.t.Helper()
	s.prints("command -v lnetd", path)
	s.prints(asNobody+"lnetd version", "version: v0.0.0-", "commit:  "+commit+"\n", "rdma:    built in and loadable")
	s.prints(asNobody+"lnetd bench --duration 50ms --warmup 0 --timeout 60", "MiB/s", "write       1M", "read        4K", "ping")
}

func (s sandbox) hasManualAndCompletion(prefix string) {
	s.t.Helper()
	s.prints("MANWIDTH=200 man lnetd-bench", "--concurrency", "(node[001-128],-node007@o2ib)")
	s.sh(`set -e; for c in $(lnetd __complete '' 2>/dev/null | cut -f1 | grep -v -e ^: -e '^help$'); do man -w lnetd-$c; done`)
	s.prints("bash -c '. "+prefix+"/share/bash-completion/completions/lnetd; complete -p lnetd'", "__start_lnetd")
	s.prints("cat "+prefix+"/lib/systemd/system/lnetd.service", "Type=notify")
}

// runsWithOldestGlibc also builds without a sysroot, which is all that a machine without micromamba can do.
func (s sandbox) runsWithOldestGlibc() {
	const sysroot = clonePath + "/bin/sysroots/" + runtime.GOARCH
	s.prints(inClone+"SYSROOTS=/nonexistent make dist ARCHES="+runtime.GOARCH, "is built for glibc")
	if _, err := exec.LookPath("micromamba"); err != nil {
		return
	}
	s.prints("dpkg-deb --field /tmp/dist/*.deb Depends | grep -E '>= 2\\.([0-9]|1[0-9]|2[0-8])\\b'", "libc6")
	s.prints(fmt.Sprintf("tar -C /tmp --strip-components 2 --wildcards -xzf /tmp/dist/*.tar.gz '*/bin/lnetd' && "+
		"%s/lib64/ld-2.28.so --library-path %[1]s/lib64 /tmp/lnetd version", sysroot), "version: v0.0.0-")
}

func TestInstall(t *testing.T) {
	slow(t)
	s := newBuilder(t)
	commit := strings.TrimSpace(s.sh(inClone + "git rev-parse HEAD"))
	s.compile("make dist ARCHES=" + runtime.GOARCH + " && mv dist /tmp/dist && GOBIN=/tmp/gobin go install ./cmd/lnetd")
	t.Run("it runs with the oldest glibc", func(t *testing.T) { sandbox{guest{s.Guest, t}, s.box}.runsWithOldestGlibc() })
	s.sh("umount " + clonePath + "/bin/sysroots; rm -r " + clonePath + " /tmp/lnetd.git && cd /tmp/dist && sha256sum --check SHA256SUMS")
	way := func(name string, test func(sandbox)) {
		t.Run(name, func(t *testing.T) { test(sandbox{guest{s.Guest, t}, s.box}) })
	}
	way("go install", func(s sandbox) {
		s.sh("mv /tmp/gobin/lnetd /usr/local/bin")
		defer s.sh("rm /usr/local/bin/lnetd")
		s.worksAsInstalled("/usr/local/bin/lnetd", commit)
		s.prints(`unshare --mount sh -c 'mount --bind /dev/null $(realpath /usr/lib/*/libibverbs.so.1) && lnetd version --json'`, `"built_in":true,"loadable":false`)
	})
	way("deb", func(s sandbox) {
		s.sh("dpkg --install /tmp/dist/*.deb")
		s.worksAsInstalled("/usr/bin/lnetd", commit)
		s.hasManualAndCompletion("/usr")
		s.sh("lnetd config check /etc/lnetd/lnetd.conf")
		s.prints(`sed -E 's/^#([^ ]|  )/\1/' /etc/lnetd/lnetd.conf >/tmp/uncommented.conf &&
			lnetd config check --json --interfaces ib0=192.0.2.1/24,eth0=198.51.100.1/24 /tmp/uncommented.conf`,
			`"nids":["192.0.2.1@o2ib","198.51.100.1@tcp"]`, `"gateway":"192.0.2.254@o2ib"`, `"warnings":[]`)
		s.prints("echo '# mine' >>/etc/lnetd/lnetd.conf && dpkg --install /tmp/dist/*.deb && cat /etc/lnetd/lnetd.conf", "# mine")
		s.sh("dpkg --purge lnetd && ! command -v lnetd && ! test -e /etc/lnetd")
	})
	way("rpm", func(s sandbox) {
		s.sh("rpm --install --nodeps --force-debian /tmp/dist/*.rpm && rpm --verify --nodeps lnetd")
		s.worksAsInstalled("/usr/bin/lnetd", commit)
		s.hasManualAndCompletion("/usr")
		s.sh("rpm --erase --force-debian lnetd && ! command -v lnetd")
	})
	way("tarball", func(s sandbox) {
		s.sh("tar -C /usr/local --strip-components 1 --no-overwrite-dir -xzf /tmp/dist/*.tar.gz")
		s.worksAsInstalled("/usr/local/bin/lnetd", commit)
		s.hasManualAndCompletion("/usr/local")
	})
	// Lustre has lnetctl, lnet.service, lnet.conf and so on, and no file or folder with our name.
	way("no file is one of Lustre's", func(s sandbox) {
		files := s.sh(`dpkg-deb --fsys-tarfile /tmp/dist/*.deb | tar -t | grep -v '/$' && rpm -qlp /tmp/dist/*.rpm`)
		for file := range strings.Lines(files) {
			if !strings.Contains(file, "lnetd") {
				s.t.Errorf("want lnetd in the path of every file, but a package owns %s", file)
			}
		}
	})
}

func TestTheUnitsLockedMemoryCoversThePools(t *testing.T) {
	const (
		interfaces, selftest = 2, 256 << 20
		// At depth 128: receive buffers, mlx5's queues, and the bounce buffer.
		connections, connection = 4000, 258*4096 + 512<<10 + 256<<10
	)
	buffers := lnet.Config{}.Effective().Buffers
	needed := interfaces*(buffers.Large*lnet.MTU+buffers.Small*4096+selftest) + connections*connection
	unit, err := os.ReadFile("../packaging/lnetd.service")
	must(t, err)
	if want := fmt.Sprintf("\nLimitMEMLOCK=%dG\n", needed>>30+1); !strings.Contains(string(unit), want) {
		t.Errorf("the defaults need %d MiB, so want %q in the unit", needed>>20, want)
	}
}
