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
    # The rows of docs/architecture.md, from the top. A package imports only what its row allows, and that lies below it.
    depguard:
      rules:
        no-command-line:
          files: ["!**/cmd/**", "!**/internal/cli/**", "!**/test/**"]
          deny:
            - { pkg: github.com/spf13, desc: the library stays free of the command line }
        no-monitoring:
          files: ["!**/cmd/**", "!**/internal/cli/**", "!**/internal/daemon/*", "!**/internal/trace/*", "!**/internal/metrics/*", "!**/test/**"]
          deny:
            - { pkg: github.com/cilium/ebpf, desc: the library stays free of eBPF }
            - { pkg: github.com/prometheus, desc: the library stays free of Prometheus }
        no-simulator:
          files: ["!$test", "!**/internal/testnet/*", "!**/internal/cli/clitest/*", "!**/test/**"]
          deny:
            - { pkg: github.com/lnetd/lnetd/internal/rdmasim, desc: the simulator is for tests }
            - { pkg: github.com/lnetd/lnetd/internal/testnet, desc: it is for tests }
            - { pkg: github.com/lnetd/lnetd/internal/mgs/mgstest, desc: it is for tests }
        main:
          list-mode: lax
          files: ["${config-path}/cmd/lnetd/*.go", "!$test"]
          deny: &layers [{ pkg: github.com/lnetd/lnetd, desc: a package imports only from the rows below it }]
          allow:
            - github.com/lnetd/lnetd/internal/kernel$
            - github.com/lnetd/lnetd/internal/cli$
            - github.com/lnetd/lnetd/internal/cli/cmdline$
            - github.com/lnetd/lnetd/internal/cli/lnetctl$
        commands:
          list-mode: lax
          files: ["${config-path}/internal/cli/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/internal/verdict$
            - github.com/lnetd/lnetd/internal/activity$
            - github.com/lnetd/lnetd/internal/plain$
            - github.com/lnetd/lnetd/internal/kernel$
            - github.com/lnetd/lnetd/internal/localnode$
            - github.com/lnetd/lnetd/internal/hostlist$
            - github.com/lnetd/lnetd/internal/cli/lnetctl$
            - github.com/lnetd/lnetd/internal/cli/cmdline$
            - github.com/lnetd/lnetd/internal/daemon$
            - github.com/lnetd/lnetd/internal/report$
            - github.com/lnetd/lnetd/internal/control$
            - github.com/lnetd/lnetd/internal/metrics$
            - github.com/lnetd/lnetd/internal/config$
            - github.com/lnetd/lnetd/internal/doctor$
            - github.com/lnetd/lnetd/internal/qualify$
            - github.com/lnetd/lnetd/internal/trace$
            - github.com/lnetd/lnetd/internal/naming$
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/bench$
            - github.com/lnetd/lnetd/check$
            - github.com/lnetd/lnetd$
            - github.com/lnetd/lnetd/lnd/o2ib$
            - github.com/lnetd/lnetd/lnd/tcp$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        lnetctl:
          list-mode: lax
          files: ["${config-path}/internal/cli/lnetctl/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/sender$
            - github.com/lnetd/lnetd/lnd/o2ib$
            - github.com/lnetd/lnetd/lnd/tcp$
            - github.com/lnetd/lnetd/internal/kernel$
            - github.com/lnetd/lnetd/internal/localnode$
            - github.com/lnetd/lnetd/internal/cli/cmdline$
            - github.com/lnetd/lnetd/internal/control$
            - github.com/lnetd/lnetd/internal/config$
            - github.com/lnetd/lnetd$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/nid$
        command-line:
          list-mode: lax
          files: ["${config-path}/internal/cli/cmdline/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/verdict$
            - github.com/lnetd/lnetd/internal/plain$
            - github.com/lnetd/lnetd/internal/control$
            - github.com/lnetd/lnetd/internal/config$
            - github.com/lnetd/lnetd/internal/naming$
            - github.com/lnetd/lnetd/internal/hostlist$
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd$
            - github.com/lnetd/lnetd/lnd/o2ib$
            - github.com/lnetd/lnetd/lnd/tcp$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/nid$
        daemon-and-reports:
          list-mode: lax
          files: ["${config-path}/internal/daemon/*.go", "${config-path}/internal/report/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/internal/activity$
            - github.com/lnetd/lnetd/internal/mesh$
            - github.com/lnetd/lnetd/internal/verdict$
            - github.com/lnetd/lnetd/internal/hostlist$
            - github.com/lnetd/lnetd/credits$
            - github.com/lnetd/lnetd/internal/plain$
            - github.com/lnetd/lnetd/internal/control$
            - github.com/lnetd/lnetd/internal/metrics$
            - github.com/lnetd/lnetd/internal/config$
            - github.com/lnetd/lnetd/internal/trace$
            - github.com/lnetd/lnetd/internal/quota$
            - github.com/lnetd/lnetd/bench$
            - github.com/lnetd/lnetd$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        control-and-metrics:
          list-mode: lax
          files: ["${config-path}/internal/control/*.go", "${config-path}/internal/metrics/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/activity$
            - github.com/lnetd/lnetd/internal/mesh$
            - github.com/lnetd/lnetd/internal/kernel$
            - github.com/lnetd/lnetd/internal/config$
            - github.com/lnetd/lnetd/internal/trace$
            - github.com/lnetd/lnetd/internal/naming$
            - github.com/lnetd/lnetd/internal/quota$
            - github.com/lnetd/lnetd/bench$
            - github.com/lnetd/lnetd/check$
            - github.com/lnetd/lnetd$
            - github.com/lnetd/lnetd/credits$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/nid$
        watching:
          list-mode: lax
          files: ["${config-path}/internal/activity/*.go", "${config-path}/internal/mesh/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/kernel$
            - github.com/lnetd/lnetd$
            - github.com/lnetd/lnetd/credits$
            - github.com/lnetd/lnetd/nid$
        qualify:
          list-mode: lax
          files: ["${config-path}/internal/qualify/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/bench$
            - github.com/lnetd/lnetd$
            - github.com/lnetd/lnetd/lnd/o2ib$
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/internal/quirks$
            - github.com/lnetd/lnetd/internal/wire$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        bench-and-check:
          list-mode: lax
          files: ["${config-path}/bench/*.go", "${config-path}/check/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/verdict$
            - github.com/lnetd/lnetd/internal/sender$
            - github.com/lnetd/lnetd/internal/hostlist$
            - github.com/lnetd/lnetd/internal/config$
            - github.com/lnetd/lnetd/internal/mgs$
            - github.com/lnetd/lnetd/internal/kernel$
            - github.com/lnetd/lnetd/internal/localnode$
            - github.com/lnetd/lnetd/internal/selftest$
            - github.com/lnetd/lnetd/internal/naming$
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/internal/wire$
            - github.com/lnetd/lnetd/internal/worker$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/lnd/tcp$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        services:
          list-mode: lax
          files: ["${config-path}/internal/selftest/*.go", "${config-path}/internal/sender/*.go", "${config-path}/internal/mgs/*.go", "${config-path}/internal/config/*.go", "${config-path}/internal/doctor/*.go", "${config-path}/internal/trace/*.go", "${config-path}/internal/hostlist/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/verdict$
            - github.com/lnetd/lnetd/internal/config$
            - github.com/lnetd/lnetd/internal/naming$
            - github.com/lnetd/lnetd/internal/plain$
            - github.com/lnetd/lnetd/lnd/o2ib$
            - github.com/lnetd/lnetd/lnd/tcp$
            - github.com/lnetd/lnetd/internal/kernel$
            - github.com/lnetd/lnetd/internal/localnode$
            - github.com/lnetd/lnetd$
            - github.com/lnetd/lnetd/peers$
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/internal/wire$
            - github.com/lnetd/lnetd/internal/worker$
            - github.com/lnetd/lnetd/internal/list$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd/internal/sender$
            - github.com/lnetd/lnetd/internal/spin$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        text:
          list-mode: lax
          files: ["${config-path}/internal/naming/*.go", "${config-path}/internal/plain/*.go", "${config-path}/internal/verdict/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/nid$
        kernel:
          list-mode: lax
          files: ["${config-path}/internal/kernel/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/credits$
            - github.com/lnetd/lnetd/internal/localnode$
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/nid$
        local-node:
          list-mode: lax
          files: ["${config-path}/internal/localnode/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/nid$
        api:
          list-mode: lax
          files: ["${config-path}/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/spin$
            - github.com/lnetd/lnetd/internal/netif$
            - github.com/lnetd/lnetd/internal/monitor$
            - github.com/lnetd/lnetd/internal/engine$
            - github.com/lnetd/lnetd/internal/forward$
            - github.com/lnetd/lnetd/internal/portals$
            - github.com/lnetd/lnetd/internal/paths$
            - github.com/lnetd/lnetd/peers$
            - github.com/lnetd/lnetd/lnd/o2ib$
            - github.com/lnetd/lnetd/lnd/tcp$
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/internal/wire$
            - github.com/lnetd/lnetd/internal/world$
            - github.com/lnetd/lnetd/credits$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        interfaces:
          list-mode: lax
          files: ["${config-path}/internal/netif/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/spin$
            - github.com/lnetd/lnetd/internal/monitor$
            - github.com/lnetd/lnetd/internal/engine$
            - github.com/lnetd/lnetd/peers$
            - github.com/lnetd/lnetd/lnd/o2ib$
            - github.com/lnetd/lnetd/lnd/tcp$
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/internal/testhook$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        control-plane:
          list-mode: lax
          files: ["${config-path}/internal/monitor/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/engine$
            - github.com/lnetd/lnetd/internal/forward$
            - github.com/lnetd/lnetd/internal/paths$
            - github.com/lnetd/lnetd/peers$
            - github.com/lnetd/lnetd/internal/host$
            - github.com/lnetd/lnetd/internal/wire$
            - github.com/lnetd/lnetd/internal/worker$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd/internal/world$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/nid$
        data-plane:
          list-mode: lax
          files: ["${config-path}/internal/engine/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/forward$
            - github.com/lnetd/lnetd/internal/portals$
            - github.com/lnetd/lnetd/internal/paths$
            - github.com/lnetd/lnetd/peers$
            - github.com/lnetd/lnetd/internal/depot$
            - github.com/lnetd/lnetd/internal/wheel$
            - github.com/lnetd/lnetd/internal/wire$
            - github.com/lnetd/lnetd/internal/recall$
            - github.com/lnetd/lnetd/internal/worker$
            - github.com/lnetd/lnetd/internal/list$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd/internal/world$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        paths-and-buffers:
          list-mode: lax
          files: ["${config-path}/internal/forward/*.go", "${config-path}/internal/portals/*.go", "${config-path}/internal/paths/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/peers$
            - github.com/lnetd/lnetd/internal/depot$
            - github.com/lnetd/lnetd/internal/wire$
            - github.com/lnetd/lnetd/internal/list$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd/credits$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        peer-table:
          list-mode: lax
          files: ["${config-path}/peers/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/depot$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/nid$
        drivers:
          list-mode: lax
          files: ["${config-path}/lnd/o2ib/*.go", "${config-path}/lnd/tcp/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/spin$
            - github.com/lnetd/lnetd/internal/dialing$
            - github.com/lnetd/lnetd/conn$
            - github.com/lnetd/lnetd/credits$
            - github.com/lnetd/lnetd/internal/wire$
            - github.com/lnetd/lnetd/internal/recall$
            - github.com/lnetd/lnetd/internal/table$
            - github.com/lnetd/lnetd/internal/worker$
            - github.com/lnetd/lnetd/internal/fifo$
            - github.com/lnetd/lnetd/internal/list$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd/internal/quirks$
            - github.com/lnetd/lnetd/internal/world$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
        parts:
          list-mode: lax
          files: ["${config-path}/conn/*.go", "${config-path}/internal/wire/*.go", "${config-path}/internal/depot/*.go", "${config-path}/internal/host/*.go", "${config-path}/internal/testhook/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/credits$
            - github.com/lnetd/lnetd/lnd$
            - github.com/lnetd/lnetd/rdma$
            - github.com/lnetd/lnetd/nid$
            - github.com/lnetd/lnetd/internal/worker$
            - github.com/lnetd/lnetd/internal/fifo$
            - github.com/lnetd/lnetd/internal/list$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd/internal/quirks$
            - github.com/lnetd/lnetd/internal/world$
        contracts:
          list-mode: lax
          files: ["${config-path}/lnd/*.go", "${config-path}/rdma/*.go", "${config-path}/credits/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/nid$
            - github.com/lnetd/lnetd/internal/recall$
            - github.com/lnetd/lnetd/internal/worker$
            - github.com/lnetd/lnetd/internal/fifo$
            - github.com/lnetd/lnetd/internal/list$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd/internal/quirks$
            - github.com/lnetd/lnetd/internal/world$
        plumbing:
          list-mode: lax
          files: ["${config-path}/internal/dialing/*.go", "${config-path}/internal/recall/*.go", "${config-path}/internal/table/*.go", "${config-path}/internal/wheel/*.go", "${config-path}/internal/worker/*.go", "!$test"]
          deny: *layers
          allow:
            - github.com/lnetd/lnetd/internal/list$
            - github.com/lnetd/lnetd/internal/lock$
            - github.com/lnetd/lnetd/internal/world$
        bottom:
          list-mode: lax
          files: ["${config-path}/nid/*.go", "${config-path}/internal/fifo/*.go", "${config-path}/internal/list/*.go", "${config-path}/internal/lock/*.go", "${config-path}/internal/quirks/*.go", "${config-path}/internal/quota/*.go", "${config-path}/internal/spin/*.go", "${config-path}/internal/world/*.go", "!$test"]
          deny: *layers

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
