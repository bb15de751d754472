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
    # The layers of docs/architecture.md, from the bottom. Each rule names what its files may not import.
    depguard:
      rules:
        base:
          list-mode: lax
          files: ["${config-path}/internal/base/**", "${config-path}/nid/*", "!$test"]
          deny: [{ pkg: github.com/lnetd/lnetd, desc: the base imports only itself }]
          allow: [github.com/lnetd/lnetd/internal/base]
        drivers:
          files: ["${config-path}/lnd/**", "${config-path}/conn/*", "${config-path}/credits/*", "${config-path}/peers/*", "${config-path}/rdma/*", "${config-path}/internal/driver/**", "${config-path}/internal/wire/*", "${config-path}/internal/naming/**", "${config-path}/internal/host/**", "!$test"]
          deny:
            - { pkg: github.com/lnetd/lnetd$, desc: drivers and their parts lie below the core }
            - { pkg: github.com/lnetd/lnetd/internal/core, desc: drivers and their parts lie below the core }
        data-plane:
          files: ["${config-path}/internal/core/**", "!**/monitor/*", "!**/netif/*", "!$test"]
          deny:
            - { pkg: github.com/lnetd/lnetd/internal/core/monitor, desc: the data plane knows no control plane and no driver }
            - { pkg: github.com/lnetd/lnetd/internal/core/netif, desc: the data plane knows no control plane and no driver }
            - { pkg: github.com/lnetd/lnetd/lnd/, desc: the data plane knows no control plane and no driver }
        core:
          files: ["${config-path}/*.go", "${config-path}/internal/core/**", "!$test"]
          deny:
            - { pkg: github.com/lnetd/lnetd/internal/service, desc: the core and the API lie below the services }
            - { pkg: github.com/lnetd/lnetd/internal/config, desc: the core and the API lie below the services }
            - { pkg: github.com/lnetd/lnetd/internal/host/kernel, desc: the core and the API lie below the services }
        services:
          files: ["${config-path}/internal/service/**", "${config-path}/internal/config/*", "!$test"]
          deny:
            - { pkg: github.com/lnetd/lnetd/bench, desc: a service uses a node as programs do }
            - { pkg: github.com/lnetd/lnetd/check, desc: a service uses a node as programs do }
            - { pkg: github.com/lnetd/lnetd/internal/core/engine, desc: a service uses a node as programs do }
        library:
          files: ["!**/cmd/**", "!**/internal/cli/**", "!**/internal/daemon/**", "!**/internal/diag/**", "!**/internal/testing/**", "!**/test/**", "!$test"]
          deny:
            - { pkg: github.com/lnetd/lnetd/internal/diag, desc: the library stays free of the daemon and its monitoring }
            - { pkg: github.com/lnetd/lnetd/internal/daemon, desc: the library stays free of the daemon and its monitoring }
            - { pkg: github.com/cilium/ebpf, desc: the library stays free of the daemon and its monitoring }
            - { pkg: github.com/prometheus, desc: the library stays free of the daemon and its monitoring }
        commands:
          files: ["!**/cmd/**", "!**/internal/cli/**", "!**/internal/testing/**", "!**/test/**", "!$test"]
          deny:
            - { pkg: github.com/lnetd/lnetd/internal/cli, desc: only commands know the command line }
            - { pkg: github.com/spf13, desc: only commands know the command line }
        testing:
          files: ["!**/internal/testing/**", "!**/test/**", "!$test"]
          deny:
            - { pkg: github.com/lnetd/lnetd/internal/testing, desc: it is for tests }

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
