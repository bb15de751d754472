LINTER_VERSION := v2.15.0
LINTER := bin/golangci-lint-$(LINTER_VERSION)

.PHONY: build test packages lint unit lab interop lab-bench compare soak

build:
	go build -o bin/lnetd ./cmd/lnetd

# Everything that CI runs. The steps are in order: the lab wants a quiet machine.
test: packages
	$(MAKE) -j1 lint unit lab

packages:
	@test/packages.sh

$(LINTER):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)
	mv bin/golangci-lint $@

lint: $(LINTER)
	$(LINTER) run ./...
	go vet ./...
	CGO_ENABLED=0 go vet ./...
	go vet -tags plaincgo ./rdma

unit:
	go test -race -short ./...
	go test -run TestSchedules . -args -schedules 10000
	CGO_ENABLED=0 go build -o bin/lnetd-tcp ./cmd/lnetd

# The interop suite is part of it, and says that it did not run unless LNETD_LUSTRE_DIR is set.
lab: packages
	go test -count 1 -timeout 60m -v ./test

interop: packages
	go test -count 1 -timeout 60m -v -run TestInterop ./test

soak: packages
	go test -count 1 -timeout 60m -v -run TestFaults ./test -args -soak 30m

lab-bench: packages
	go run ./test/compare -no-kernel -only 'lab, o2ib' -duration 3s

compare: packages
	go run ./test/compare
