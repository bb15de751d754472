version: "2"

linters:
  default: standard
  enable: [depguard, errorlint, exhaustive, gocognit, gocritic, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    gocognit:
      min-complexity: 30
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
    # A package imports only from the layers below it. docs/architecture.md draws them.
    depguard:
      rules:
        library:
          files: ["!**/cmd/**", "!**/test/**"]
          deny:
            - { pkg: github.com/spf13, desc: the library stays free of the command line }
        public:
          files: ["!**/cmd/**", "!**/test/**", "!**/internal/trace/*", "!**/internal/metrics/*", "!**/internal/control/*"]
          deny:
            - { pkg: github.com/cilium/ebpf, desc: the library stays free of eBPF }
            - { pkg: github.com/prometheus, desc: the library stays free of Prometheus }
        pure:
          list-mode: strict
          files: ["**/nid/*", "**/credits/*", "**/peers/*", "**/internal/portals/*", "**/internal/fifo/*", "!$test"]
          allow: [bytes, encoding, errors, fmt, hash/maphash, iter, math, net/netip, slices, strconv, strings, github.com/lnetd/lnetd/nid, github.com/lnetd/lnetd/internal/fifo, github.com/lnetd/lnetd/internal/prefetch]
        rdma:
          list-mode: strict
          files: ["**/rdma/*", "**/conn/*", "**/internal/rdmasim/*", "!$test"]
          allow: [$gostd, golang.org/x/sys, github.com/lnetd/lnetd/rdma, github.com/lnetd/lnetd/internal/fifo, github.com/lnetd/lnetd/internal/prefetch, github.com/lnetd/lnetd/internal/worker]
        contract:
          list-mode: strict
          files: ["**/lnd/*.go", "**/internal/wire/*", "!$test"]
          allow: [$gostd, github.com/lnetd/lnetd/nid, github.com/lnetd/lnetd/lnd$]
        drivers:
          list-mode: strict
          files: ["**/lnd/*/*.go", "!$test"]
          allow:
            - $gostd
            - go.uber.org/zap
            - golang.org/x/sys
            - github.com/lnetd/lnetd/conn
            - github.com/lnetd/lnetd/credits
            - github.com/lnetd/lnetd/internal/fifo
            - github.com/lnetd/lnetd/internal/prefetch
            - github.com/lnetd/lnetd/internal/wire
            - github.com/lnetd/lnetd/internal/worker
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/nid
            - github.com/lnetd/lnetd/rdma
        services:
          files: ["**/bench/*", "**/internal/selftest/*", "**/internal/control/*", "**/internal/metrics/*", "!$test"]
          deny:
            - { pkg: github.com/lnetd/lnetd/lnd/, desc: services sit on the node's API }
            - { pkg: github.com/lnetd/lnetd/conn, desc: services sit on the node's API }
            - { pkg: github.com/lnetd/lnetd/rdma, desc: services sit on the node's API }
        product:
          files: ["!$test", "!**/internal/testnet/*"]
          deny:
            - { pkg: github.com/lnetd/lnetd/internal/rdmasim, desc: the simulator is for tests }
            - { pkg: github.com/lnetd/lnetd/internal/testnet, desc: it is for tests }

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
