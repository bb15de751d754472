LINTER_VERSION := v2.12.2
LINTER := bin/golangci-lint-$(LINTER_VERSION)
NFPM_VERSION := v2.45.2
NFPM := bin/nfpm-$(NFPM_VERSION)
PROFILE := packaging/lnetd.pgo

# 'make test' sets QUICK, and so runs part of what 'make test-all' runs.
ifdef QUICK
SCHEDULES := 2000
LAB_FLAGS := -quick
# The skipped tests are slow under the race detector. TestSchedules and the engine's LARGE tests run without it instead.
LARGE := TestQueuedMessagesAllEnd|ReadsNoAnswers|TestAFullPeerTable|TestAPeersQueueIsBounded|TestSickDestinations
UNIT_FLAGS := -skip 'TestSchedules|TestShardsGrow|TestIdleConnectionsKeep|$(LARGE)'
# The race detector needs a second build of every library, so it is kept for the packages that carry messages.
NO_RACE := ./bench ./check ./cmd/... ./test/... $(addprefix ./internal/,cli/... config daemon/... diag/... host/... naming/... wire)
else
SCHEDULES := 10000
SLOW_SUITES := planted
SLOW_CHECKS := vet-builds fresh-schedules
endif

.PHONY: build dist dist-tools test test-all timed untimed packages lint vet-builds api-baseline unit schedules fresh-schedules arm64 tcp-only \
	planted lab sites interop lab-bench compare scaling soak shipped profile

build:
	go build -o bin/lnetd ./cmd/lnetd

# ARCHES, VERSION, MAINTAINER and SYSROOTS may be set: see docs/install.md.
dist: $(NFPM)
	@packaging/sysroot.sh $(ARCHES)
	@packaging/dist.sh $(NFPM)

# After this, 'make dist' needs no network.
dist-tools: $(NFPM)
	@packaging/sysroot.sh $(ARCHES)
	go list -deps -tags manual ./cmd/lnetd >/dev/null

# CI runs 'make test'. Run 'make test-all' before you call a change done.
# With -trimpath, as in 'make dist', all builds in all clones share one cache.
test test-all: export GOFLAGS := $(shell go env GOFLAGS) -trimpath
test: packages
	$(MAKE) -j2 timed untimed QUICK=1

test-all: packages
	$(MAKE) -j2 timed untimed

# The unit tests and the lab have real deadlines, so they run in turn.
timed:
	$(MAKE) -j1 unit lab $(SLOW_SUITES)

# These checks have no deadlines, so they take only the CPU time that the timed ones leave.
untimed:
	chrt --idle 0 $(MAKE) -j1 lint schedules tcp-only $(SLOW_CHECKS)

packages:
	@test/packages.sh

# Compiling the linter takes two minutes, so conda-forge's build of the same version comes first.
$(LINTER):
	command -v micromamba >/dev/null && \
		micromamba create -qy -p $(CURDIR)/bin/conda --override-channels -c conda-forge golangci-lint==$(LINTER_VERSION:v%=%) && \
		cp bin/conda/bin/golangci-lint bin && rm -r bin/conda || \
		GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)
	mv bin/golangci-lint $@

$(NFPM):
	GOBIN=$(CURDIR)/bin go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	mv bin/nfpm $@

# cgo's cached output names the clone that made it, which the linter then opens. This keeps each clone's apart.
OWN_CGO_OUTPUT = GOFLAGS="$$(go env GOFLAGS) -gcflags=github.com/lnetd/lnetd/rdma=-env=LNETD_CLONE=$$(pwd | cksum | cut -d' ' -f1)"

# The linter's own cache names the clone too, and misses the nolint comments of one that is gone.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: $(LINTER)
	$(OWN_CGO_OUTPUT) $(LINTER) run ./...
	cd examples/lnetcp && $(OWN_CGO_OUTPUT) ../../$(LINTER) run ./...
	go vet ./...

vet-builds:
	CGO_ENABLED=0 go vet ./...
	go vet -tags plaincgo ./rdma
	go vet -tags manual ./cmd/lnetd

# Records the promised API, which the unit tests then hold.
api-baseline:
	go test -count 1 ./test/api -args -record

unit:
	go test -tags lockstat -run Lanes ./lnd
	go test -race -short -vet=off $(UNIT_FLAGS) $(filter-out $(if $(NO_RACE),$(shell go list $(NO_RACE))),$(shell go list ./...))
	$(if $(NO_RACE),go test -short -vet=off $(NO_RACE))
	$(if $(LARGE),go test -short -vet=off -run '$(LARGE)' ./internal/core/engine)

schedules:
	go test -timeout 0 -run TestSchedules . -args -schedules $(SCHEDULES)

# Seeds that have not run before. CI leaves them out, so that one commit always gets one verdict.
fresh-schedules:
	go test -timeout 0 -run TestSchedules . -args -schedules 2000 -seed $$(od -An -N6 -tu8 /dev/urandom | tr -d ' ')

# The emulator has no RDMA, and cannot run the programs that tests of the commands start, so these are the library's tests.
ARM64_PACKAGES := . ./bench ./conn ./credits ./lnd/... ./nid ./peers ./rdma $(addprefix ./internal/,core/... service/selftest wire)
arm64:
	@test/packages.sh qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	CGO_ENABLED=1 GOARCH=arm64 CC=aarch64-linux-gnu-gcc go test -short -vet=off -exec 'qemu-aarch64 -L /usr/aarch64-linux-gnu' $(ARM64_PACKAGES)

tcp-only:
	CGO_ENABLED=0 go build -o bin/lnetd-tcp ./cmd/lnetd

# Without QUICK this includes the interop suite, which says that it did not run unless LNETD_LUSTRE_DIR is set.
lab: packages
	$(if $(QUICK),,@test/packages.sh linux-headers-amd64 linux-source-6.1 xz-utils)
	go test -count 1 -timeout 3h -v ./test -args $(LAB_FLAGS)

# Sites and racks with one fault or none, in network namespaces. They mostly wait, so many run at once. It needs root.
planted: packages
	go test -count 1 -timeout 1h -parallel 8 -v ./test/planted -args -seeds 500 -racks 100 -gray 60

# The unit under systemd, the batch script under Slurm, a matrix of 64 processes, and silent rails between namespaces. It needs root.
sites:
	@test/packages.sh systemd slurmctld slurmd slurm-client munge nftables
	go test -count 1 -timeout 60m -v -run TestSite ./test -args -sites

interop: packages
	go test -count 1 -timeout 2h -v -run TestInterop ./test

soak: packages
	go test -count 1 -timeout 60m -v -run TestFaults ./test -args -soak 30m

# The program as 'make dist' optimizes it. That recompiles every library, so other builds do without.
shipped:
	go build -trimpath -pgo $(PROFILE) -o bin/lnetd-shipped ./cmd/lnetd

lab-bench: packages shipped
	go run ./test/compare -no-kernel -only 'lab, o2ib' -duration 3s

compare: packages shipped
	go run ./test/compare

scaling:
	go run -trimpath -pgo $(PROFILE) ./test/scaling

# The profile by which the compiler optimizes the shipped program. It need not be exact: renew it when the way of a message has changed.
profile:
	mkdir -p bin
	go test -trimpath -run '^$$' -bench Selftest -o bin/profiled -cpuprofile bin/selftest.pprof ./bench
	go test -trimpath -run '^$$' -bench Workloads/forward -o bin/profiled -cpuprofile bin/forward.pprof ./test/scaling
	go tool pprof -proto -output $(PROFILE) bin/selftest.pprof bin/forward.pprof
