# Example alerts for lnetd. The jobs are named as in prometheus.yml.
# After a change: promtool test rules alerts_test.yml
groups:
  - name: lnetd
    rules:
      - alert: LNetDaemonDown
        expr: up{job="lnetd"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "lnetd at {{ $labels.instance }} does not answer"

      - alert: LNetInterfaceDown
        expr: lnetd_interface_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.nid }} is down: see 'lnetd doctor'"

      - alert: LNetInterfaceUnhealthy
        expr: lnetd_interface_health < 1000 and lnetd_interface_up == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.nid }} has health {{ $value }} of 1000"

      - alert: LNetPeersUnhealthy
        expr: lnetd_peers_degraded_nids > 0 unless on (job, instance) lnetd_route_up == 0 # a stopped gateway has its own alert
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} peer NIDs are below full health: see 'lnetd conn show'"

      - alert: LNetRouteDown
        expr: count by (net, gateway) (lnetd_route_up == 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The route to {{ $labels.net }} through {{ $labels.gateway }} is down on {{ $value }} nodes"

      - alert: LNetNetUnreachable
        expr: max without (gateway) (lnetd_route_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Every route to {{ $labels.net }} is down"

      - alert: LNetPathsFlapping
        expr: increase(lnetd_failovers_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "Traffic keeps moving off paths: see 'lnetd conn show'"

      - alert: LNetMessagesFailing
        expr: rate(lnetd_failures_total{class!="local_aborted"}[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Messages fail with {{ $labels.class }}"

      - alert: LNetMessagesDropped
        expr: rate(lnetd_drops_total{cause!="fault_rule"}[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Incoming messages are dropped: {{ $labels.cause }}"

      - alert: LNetConnectionsRejected
        expr: rate(lnetd_rejects_total[5m]) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Rejects are {{ $labels.direction }} on {{ $labels.transport }}: {{ $labels.reason }}"

      - alert: LNetProtocolErrors
        expr: increase(lnetd_protocol_errors_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A peer was cut off: {{ $labels.violation }}"

      - alert: LNetCreditsExhausted
        expr: lnetd_interface_credits_available < 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Messages wait for the credits of {{ $labels.nid }}"

      - alert: LNetRouterBuffersExhausted
        expr: lnetd_router_buffers_available < 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Messages wait for {{ $labels.pool }} router buffers"

      - alert: LNetLockedMemoryLow
        expr: lnetd_locked_memory_bytes / lnetd_locked_memory_limit_bytes > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the locked memory is in use: raise LimitMEMLOCK"

      - alert: LNetLimitReached
        expr: time() - lnetd_limit_last_reached_timestamp_seconds < 600
        labels: { severity: warning }
        annotations:
          summary: "The limit {{ $labels.limit }} was reached: see 'lnetd doctor'"

      - alert: LNetProbeFailed
        expr: probe_success{job="lnetd-probe"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} fails: see 'lnetd check {{ $labels.instance }}'"

      - alert: LNetProbeNotRun
        expr: up{job="lnetd-probe"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not probed: see the daemon's --probe-target and --probe-concurrency"
