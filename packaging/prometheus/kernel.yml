# Example alerts for hosts whose kernel runs LNet, from 'lnetd serve --metrics-kernel'.
# Scrape clients, servers and routers as separate jobs, since settings are compared within a job.
# After a change: promtool test rules kernel_test.yml
groups:
  - name: lnetd-kernel
    rules:
      - alert: LNetKernelUnreadable
        expr: lnetd_kernel_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The kernel's LNet is not loaded, or cannot be read"

      - alert: LNetKernelInterfaceDown
        expr: lnetd_kernel_interface_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.nid }} is down: see 'lnetd why'"

      - alert: LNetKernelRouteDown
        expr: count by (net, gateway) (lnetd_kernel_route_up == 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The route to {{ $labels.net }} through {{ $labels.gateway }} is down on {{ $value }} kernel nodes"

      - alert: LNetKernelRailLosesPackets
        expr: |
          rate(lnetd_kernel_interface_lost_packets_total{nid=~".*@o2ib.*"}[5m]) > 0.001 * rate(lnetd_kernel_interface_packets_total[5m])
          or rate(lnetd_kernel_interface_lost_packets_total[5m]) > 0.01 * rate(lnetd_kernel_interface_packets_total[5m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.nid }} loses packets: see 'lnetd why'"

      - alert: LustreTargetDown
        expr: count by (target) (lnetd_kernel_target_up == 0)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} clients are not connected to {{ $labels.target }}"

      - alert: LustreClientsEvicted
        expr: count by (target) (time() - lnetd_kernel_target_evicted_timestamp_seconds < 600)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.target }} has evicted {{ $value }} clients: see 'lnetd why' on its server"

      - alert: LustreServerEvicts
        expr: increase(lnetd_kernel_evictions_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.target }} has evicted clients: see 'lnetd why'"

      - alert: LNetKernelSettingDiffers
        expr: lnetd_kernel_setting != on (job, name) group_left quantile by (job, name) (0.5, lnetd_kernel_setting)
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.name }} is {{ $value }} here, unlike on most hosts of this job"
