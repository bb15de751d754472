# Each alert is quiet at one time, and fires at a later one. A counter that falls has had a 'stats reset'.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="lnetd",instance="a"}', values: 1x4 0x9 }
      - { series: 'up{job="other",instance="b"}', values: 0x14 }
    alert_rule_test:
      - { alertname: LNetDaemonDown, eval_time: 6m }
      - alertname: LNetDaemonDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: lnetd, instance: a }
            exp_annotations: { summary: "lnetd at a does not answer" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_interface_up{nid="192.0.2.1@o2ib"}', values: 1 0 1 0 0 }
    alert_rule_test:
      - { alertname: LNetInterfaceDown, eval_time: 3m }
      - alertname: LNetInterfaceDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, nid: 192.0.2.1@o2ib }
            exp_annotations: { summary: "192.0.2.1@o2ib is down: see 'lnetd doctor'" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_interface_health{nid="192.0.2.1@o2ib"}', values: 1000 700x14 }
      - { series: 'lnetd_interface_up{nid="192.0.2.1@o2ib"}', values: 1x15 }
      - { series: 'lnetd_interface_health{nid="192.0.2.2@o2ib"}', values: 0x15 }
      - { series: 'lnetd_interface_up{nid="192.0.2.2@o2ib"}', values: 0x15 }
    alert_rule_test:
      - { alertname: LNetInterfaceUnhealthy, eval_time: 10m }
      - alertname: LNetInterfaceUnhealthy
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, nid: 192.0.2.1@o2ib }
            exp_annotations: { summary: "192.0.2.1@o2ib has health 700 of 1000" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_peers_degraded_nids', values: 0 3x19 }
    alert_rule_test:
      - { alertname: LNetPeersUnhealthy, eval_time: 15m }
      - alertname: LNetPeersUnhealthy
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "3 peer NIDs are below full health: see 'lnetd conn show'" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_route_up{instance="a",net="o2ib1",gateway="192.0.2.8@o2ib"}', values: 1 0x19 }
      - { series: 'lnetd_route_up{instance="b",net="o2ib1",gateway="192.0.2.8@o2ib"}', values: 1 0x19 }
      - { series: 'lnetd_peers_degraded_nids{instance="a"}', values: 0 1x19 }
    alert_rule_test:
      - { alertname: LNetPeersUnhealthy, eval_time: 18m }
      - { alertname: LNetRouteDown, eval_time: 5m }
      - alertname: LNetRouteDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, net: o2ib1, gateway: 192.0.2.8@o2ib }
            exp_annotations: { summary: "The route to o2ib1 through 192.0.2.8@o2ib is down on 2 nodes" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_route_up{net="o2ib1",gateway="192.0.2.8@o2ib"}', values: 0x9 }
      - { series: 'lnetd_route_up{net="o2ib1",gateway="192.0.2.9@o2ib"}', values: 1x4 0x4 }
    alert_rule_test:
      - { alertname: LNetNetUnreachable, eval_time: 5m }
      - alertname: LNetNetUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, net: o2ib1 }
            exp_annotations: { summary: "Every route to o2ib1 is down" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_failovers_total', values: 40x4 0x14 1+1x9 }
    alert_rule_test:
      - { alertname: LNetPathsFlapping, eval_time: 20m }
      - alertname: LNetPathsFlapping
        eval_time: 29m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Traffic keeps moving off paths: see 'lnetd conn show'" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_failures_total{class="remote_timeout"}', values: 0+60x7 0+60x11 }
      - { series: 'lnetd_failures_total{class="local_aborted"}', values: 0+60x19 }
    alert_rule_test:
      - { alertname: LNetMessagesFailing, eval_time: 9m }
      - alertname: LNetMessagesFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning, class: remote_timeout }
            exp_annotations: { summary: "Messages fail with remote_timeout" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_drops_total{cause="no_route"}', values: 0+60x19 }
      - { series: 'lnetd_drops_total{cause="stale"}', values: 0+1x19 }
      - { series: 'lnetd_drops_total{cause="fault_rule"}', values: 0+60x19 }
    alert_rule_test:
      - { alertname: LNetMessagesDropped, eval_time: 9m }
      - alertname: LNetMessagesDropped
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning, cause: no_route }
            exp_annotations: { summary: "Incoming messages are dropped: no_route" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_rejects_total{transport="tcp",direction="sent",reason="handshake refused"}', values: 0+30x19 }
    alert_rule_test:
      - { alertname: LNetConnectionsRejected, eval_time: 14m }
      - alertname: LNetConnectionsRejected
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, transport: tcp, direction: sent, reason: handshake refused }
            exp_annotations: { summary: "Rejects are sent on tcp: handshake refused" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_protocol_errors_total{violation="malformed"}', values: 4 4 0 0 1 }
    alert_rule_test:
      - { alertname: LNetProtocolErrors, eval_time: 3m }
      - alertname: LNetProtocolErrors
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, violation: malformed }
            exp_annotations: { summary: "A peer was cut off: malformed" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_interface_credits_available{nid="192.0.2.1@o2ib"}', values: 256 -5x14 }
      - { series: 'lnetd_interface_credits_available{nid="0@lo"}', values: 0x15 }
    alert_rule_test:
      - { alertname: LNetCreditsExhausted, eval_time: 10m }
      - alertname: LNetCreditsExhausted
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, nid: 192.0.2.1@o2ib }
            exp_annotations: { summary: "Messages wait for the credits of 192.0.2.1@o2ib" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_router_buffers_available{pool="large"}', values: 0 -1x9 }
    alert_rule_test:
      - { alertname: LNetRouterBuffersExhausted, eval_time: 5m }
      - alertname: LNetRouterBuffersExhausted
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, pool: large }
            exp_annotations: { summary: "Messages wait for large router buffers" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_locked_memory_bytes{instance="a"}', values: 10 95x9 }
      - { series: 'lnetd_locked_memory_limit_bytes{instance="a"}', values: 100x10 }
      - { series: 'lnetd_locked_memory_bytes{instance="b"}', values: 95x10 }
      - { series: 'lnetd_locked_memory_limit_bytes{instance="b"}', values: Inf Inf Inf Inf Inf Inf Inf }
    alert_rule_test:
      - { alertname: LNetLockedMemoryLow, eval_time: 5m }
      - alertname: LNetLockedMemoryLow
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "95% of the locked memory is in use: raise LimitMEMLOCK" }

  - interval: 1m
    input_series:
      - { series: 'probe_success{job="lnetd-probe",instance="oss1@o2ib"}', values: 1 0x4 }
      - { series: 'probe_success{job="blackbox",instance="www"}', values: 0x5 }
    alert_rule_test:
      - { alertname: LNetProbeFailed, eval_time: 2m }
      - alertname: LNetProbeFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: lnetd-probe, instance: oss1@o2ib }
            exp_annotations: { summary: "oss1@o2ib fails: see 'lnetd check oss1@o2ib'" }

  - interval: 1m
    input_series:
      - { series: 'up{job="lnetd-probe",instance="oss1@o2ib"}', values: 1 0x14 }
    alert_rule_test:
      - { alertname: LNetProbeNotRun, eval_time: 10m }
      - alertname: LNetProbeNotRun
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: lnetd-probe, instance: oss1@o2ib }
            exp_annotations: { summary: "oss1@o2ib is not probed: see the daemon's --probe-target and --probe-concurrency" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_limit_last_reached_timestamp_seconds{limit="log_queue"}', values: _x15 900x15 }
    alert_rule_test:
      - alertname: LNetLimitReached
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, limit: log_queue }
            exp_annotations: { summary: "The limit log_queue was reached: see 'lnetd doctor'" }
      - { alertname: LNetLimitReached, eval_time: 26m }
