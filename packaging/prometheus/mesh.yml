# Rules for the pings of 'lnetd serve --mesh'. They need a scrape at least every 15 s.
# A ping is bad if it is lost or takes over 0.1 s, since tcp and RDMA turn a lost packet into a delay.
# After a change: promtool test rules mesh_test.yml
groups:
  - name: lnetd-mesh
    rules:
      # A path is a pair of NIDs, with the gateway between them if there is one.
      - record: path:lnetd_mesh_pings:increase1m
        expr: sum by (source, target, gateway, router) (increase(lnetd_mesh_pings_total[1m])) > 0

      - record: path:lnetd_mesh_bad_pings:increase1m
        expr: |
          sum by (source, target, gateway, router) (increase(lnetd_mesh_lost_total[1m]))
          + sum by (source, target, gateway, router) (increase(lnetd_mesh_rtt_seconds_count[1m]))
          - sum by (source, target, gateway, router) (increase(lnetd_mesh_rtt_seconds_bucket{le="0.1"}[1m]))
          and path:lnetd_mesh_pings:increase1m

      - record: path:lnetd_mesh_bad_routed_pings:increase1m
        expr: path:lnetd_mesh_bad_pings:increase1m{gateway!=""} > 0.5

      # A gateway is bad if most paths through it are, and no single node explains that:
      # the same pairs are sound through another gateway, or they have several sources and several targets.
      - record: gateway:lnetd_mesh_bad_gateway:ratio1m
        expr: |
          sum by (gateway, router) (path:lnetd_mesh_bad_pings:increase1m) / sum by (gateway, router) (path:lnetd_mesh_pings:increase1m) > 0.01
          and count by (gateway, router) (path:lnetd_mesh_bad_routed_pings:increase1m) > count by (gateway, router) (path:lnetd_mesh_pings:increase1m) / 2
          and (
            count by (gateway, router) (path:lnetd_mesh_bad_routed_pings:increase1m and on (source, target) path:lnetd_mesh_bad_pings:increase1m <= 0.5)
              > count by (gateway, router) (path:lnetd_mesh_bad_routed_pings:increase1m) / 2
              and count by (gateway, router) (path:lnetd_mesh_bad_routed_pings:increase1m) > 1
            or count by (gateway, router) (count by (gateway, router, source) (path:lnetd_mesh_bad_routed_pings:increase1m)) > 1
              and count by (gateway, router) (count by (gateway, router, target) (path:lnetd_mesh_bad_routed_pings:increase1m)) > 1
          )

      - alert: LNetMeshBadRouter
        expr: max by (router) (gateway:lnetd_mesh_bad_gateway:ratio1m)
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the pings through the router {{ $labels.router }} are lost or late: run 'lnetd doctor' there"

      # The rest leaves out the paths through a bad router.
      - record: pair:lnetd_mesh_bad_pings:increase1m
        expr: sum by (source, target) (path:lnetd_mesh_bad_pings:increase1m unless on (router) max_over_time(gateway:lnetd_mesh_bad_gateway:ratio1m[2m]))

      - record: pair:lnetd_mesh_pings:increase1m
        expr: sum by (source, target) (path:lnetd_mesh_pings:increase1m unless on (router) max_over_time(gateway:lnetd_mesh_bad_gateway:ratio1m[2m]))

      - record: target:lnetd_mesh_bad_pings:ratio1m
        expr: sum by (target) (pair:lnetd_mesh_bad_pings:increase1m) / sum by (target) (pair:lnetd_mesh_pings:increase1m)

      # A node is bad if most of those that ping it see bad pings. One sick prober cannot make that so.
      - record: target:lnetd_mesh_bad_node:ratio1m
        expr: |
          target:lnetd_mesh_bad_pings:ratio1m > 0.01
          and count by (target) (pair:lnetd_mesh_bad_pings:increase1m > 0.5) > 1
          and count by (target) (pair:lnetd_mesh_bad_pings:increase1m > 0.5) > count by (target) (pair:lnetd_mesh_pings:increase1m) / 2

      - alert: LNetMeshBadNode
        expr: |
          target:lnetd_mesh_bad_node:ratio1m
          unless on (target) label_replace(max_over_time(gateway:lnetd_mesh_bad_gateway:ratio1m[2m]), "target", "$1", "gateway", "(.*)")
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the pings to {{ $labels.target }} are lost or late: see 'lnetd check {{ $labels.target }}'"

      - alert: LNetMeshBadPair
        expr: |
          pair:lnetd_mesh_bad_pings:increase1m / pair:lnetd_mesh_pings:increase1m > 0.02
          unless on (target) max_over_time(target:lnetd_mesh_bad_node:ratio1m[2m])
          unless on (source) label_replace(max_over_time(target:lnetd_mesh_bad_node:ratio1m[2m]), "source", "$1", "target", "(.*)")
          unless on (source) label_replace(max_over_time(gateway:lnetd_mesh_bad_gateway:ratio1m[2m]), "source", "$1", "gateway", "(.*)")
          unless on (target) label_replace(max_over_time(gateway:lnetd_mesh_bad_gateway:ratio1m[2m]), "target", "$1", "gateway", "(.*)")
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Pings from {{ $labels.source }} to {{ $labels.target }} are lost or late, and neither node is bad: look at the path between them"
