# Rules for the pings of 'lnetd serve --mesh'. They need a scrape at least every 15 s.
# A ping is bad if it is lost or takes over 0.1 s, since tcp and RDMA turn a lost packet into a delay.
groups:
  - name: lnetd-mesh
    rules:
      - record: pair:lnetd_mesh_bad_pings:increase1m
        expr: |
          sum by (source, target) (increase(lnetd_mesh_lost_total[1m]))
          + sum by (source, target) (increase(lnetd_mesh_rtt_seconds_count[1m]))
          - sum by (source, target) (increase(lnetd_mesh_rtt_seconds_bucket{le="0.1"}[1m]))

      - record: pair:lnetd_mesh_pings:increase1m
        expr: sum by (source, target) (increase(lnetd_mesh_pings_total[1m]))

      - record: target:lnetd_mesh_bad_pings:ratio1m
        expr: sum by (target) (pair:lnetd_mesh_bad_pings:increase1m) / sum by (target) (pair:lnetd_mesh_pings:increase1m)

      # A node is bad if most of those that ping it see bad pings. One sick prober cannot make that so.
      - record: target:lnetd_mesh_bad_node:ratio1m
        expr: |
          target:lnetd_mesh_bad_pings:ratio1m > 0.01
          and count by (target) (pair:lnetd_mesh_bad_pings:increase1m > 0.5) > 1
          and count by (target) (pair:lnetd_mesh_bad_pings:increase1m > 0.5) > count by (target) (pair:lnetd_mesh_pings:increase1m) / 2

      - alert: LNetMeshBadNode
        expr: target:lnetd_mesh_bad_node:ratio1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the pings to {{ $labels.target }} are lost or late: see 'lnetd check {{ $labels.target }}'"

      - alert: LNetMeshBadPair
        expr: |
          pair:lnetd_mesh_bad_pings:increase1m / pair:lnetd_mesh_pings:increase1m > 0.02
          unless on (target) max_over_time(target:lnetd_mesh_bad_node:ratio1m[2m])
          unless on (source) label_replace(max_over_time(target:lnetd_mesh_bad_node:ratio1m[2m]), "source", "$1", "target", "(.*)")
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Pings from {{ $labels.source }} to {{ $labels.target }} are lost or late, and neither node is bad: look at the path between them"
