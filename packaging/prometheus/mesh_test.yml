rule_files: [mesh.yml]
evaluation_interval: 15s

tests:
  # One of two routers loses pings, as seen from both of its sides.
  - interval: 15s
    input_series:
      - { series: 'lnetd_mesh_pings_total{source="c1",target="s1",gateway="r1near",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c1",target="s1",gateway="r1near",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c1",target="s1",gateway="r1near",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c1",target="s1",gateway="r1near",router="r1",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="c1",target="s1",gateway="r2near",router="r2"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c1",target="s1",gateway="r2near",router="r2"}', values: 0+0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c1",target="s1",gateway="r2near",router="r2"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c1",target="s1",gateway="r2near",router="r2",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="c2",target="s1",gateway="r1near",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c2",target="s1",gateway="r1near",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c2",target="s1",gateway="r1near",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c2",target="s1",gateway="r1near",router="r1",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="c2",target="s1",gateway="r2near",router="r2"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c2",target="s1",gateway="r2near",router="r2"}', values: 0+0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c2",target="s1",gateway="r2near",router="r2"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c2",target="s1",gateway="r2near",router="r2",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="s1",target="c1",gateway="r1far",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="s1",target="c1",gateway="r1far",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="s1",target="c1",gateway="r1far",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="s1",target="c1",gateway="r1far",router="r1",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="s1",target="c1",gateway="r2far",router="r2"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="s1",target="c1",gateway="r2far",router="r2"}', values: 0+0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="s1",target="c1",gateway="r2far",router="r2"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="s1",target="c1",gateway="r2far",router="r2",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="s1",target="c2",gateway="r1far",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="s1",target="c2",gateway="r1far",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="s1",target="c2",gateway="r1far",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="s1",target="c2",gateway="r1far",router="r1",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="s1",target="c2",gateway="r2far",router="r2"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="s1",target="c2",gateway="r2far",router="r2"}', values: 0+0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="s1",target="c2",gateway="r2far",router="r2"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="s1",target="c2",gateway="r2far",router="r2",le="0.1"}', values: 0x20 }
    alert_rule_test:
      - { alertname: LNetMeshBadPair, eval_time: 4m }
      - alertname: LNetMeshBadRouter
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, router: r1 }
            exp_annotations: { summary: "20% of the pings through the router r1 are lost or late: run 'lnetd doctor' there" }
      - { alertname: LNetMeshBadNode, eval_time: 4m }

  # The only router loses pings.
  - interval: 15s
    input_series:
      - { series: 'lnetd_mesh_pings_total{source="c1",target="s1",gateway="r1near",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c1",target="s1",gateway="r1near",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c1",target="s1",gateway="r1near",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c1",target="s1",gateway="r1near",router="r1",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="c1",target="s2",gateway="r1near",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c1",target="s2",gateway="r1near",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c1",target="s2",gateway="r1near",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c1",target="s2",gateway="r1near",router="r1",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="c2",target="s1",gateway="r1near",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c2",target="s1",gateway="r1near",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c2",target="s1",gateway="r1near",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c2",target="s1",gateway="r1near",router="r1",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="c2",target="s2",gateway="r1near",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c2",target="s2",gateway="r1near",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c2",target="s2",gateway="r1near",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c2",target="s2",gateway="r1near",router="r1",le="0.1"}', values: 0x20 }
    alert_rule_test:
      - { alertname: LNetMeshBadPair, eval_time: 4m }
      - alertname: LNetMeshBadRouter
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, router: r1 }
            exp_annotations: { summary: "20% of the pings through the router r1 are lost or late: run 'lnetd doctor' there" }
      - { alertname: LNetMeshBadNode, eval_time: 4m }

  # The only server loses pings, through both routers.
  - interval: 15s
    input_series:
      - { series: 'lnetd_mesh_pings_total{source="c1",target="s1",gateway="r1near",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c1",target="s1",gateway="r1near",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c1",target="s1",gateway="r1near",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c1",target="s1",gateway="r1near",router="r1",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="c1",target="s1",gateway="r2near",router="r2"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c1",target="s1",gateway="r2near",router="r2"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c1",target="s1",gateway="r2near",router="r2"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c1",target="s1",gateway="r2near",router="r2",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="c2",target="s1",gateway="r1near",router="r1"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c2",target="s1",gateway="r1near",router="r1"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c2",target="s1",gateway="r1near",router="r1"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c2",target="s1",gateway="r1near",router="r1",le="0.1"}', values: 0x20 }
      - { series: 'lnetd_mesh_pings_total{source="c2",target="s1",gateway="r2near",router="r2"}', values: 0+15x20 }
      - { series: 'lnetd_mesh_lost_total{source="c2",target="s1",gateway="r2near",router="r2"}', values: 0+3x20 }
      - { series: 'lnetd_mesh_rtt_seconds_count{source="c2",target="s1",gateway="r2near",router="r2"}', values: 0x20 }
      - { series: 'lnetd_mesh_rtt_seconds_bucket{source="c2",target="s1",gateway="r2near",router="r2",le="0.1"}', values: 0x20 }
    alert_rule_test:
      - { alertname: LNetMeshBadPair, eval_time: 4m }
      - { alertname: LNetMeshBadRouter, eval_time: 4m }
      - alertname: LNetMeshBadNode
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, target: s1 }
            exp_annotations: { summary: "20% of the pings to s1 are lost or late: see 'lnetd check s1'" }
