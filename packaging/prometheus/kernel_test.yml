# Each alert is quiet at one time, and fires at another.
rule_files: [kernel.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - { series: 'lnetd_kernel_up{instance="a"}', values: 1x4 0x9 }
    alert_rule_test:
      - { alertname: LNetKernelUnreadable, eval_time: 4m }
      - alertname: LNetKernelUnreadable
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "The kernel's LNet is not loaded, or cannot be read" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_kernel_interface_up{nid="192.0.2.1@o2ib"}', values: 1x4 0x9 }
    alert_rule_test:
      - { alertname: LNetKernelInterfaceDown, eval_time: 4m }
      - alertname: LNetKernelInterfaceDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, nid: 192.0.2.1@o2ib }
            exp_annotations: { summary: "192.0.2.1@o2ib is down: see 'lnetd why'" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_kernel_route_up{instance="a",net="tcp",gateway="192.0.2.7@o2ib"}', values: 1x4 0x9 }
      - { series: 'lnetd_kernel_route_up{instance="b",net="tcp",gateway="192.0.2.7@o2ib"}', values: 1x4 0x9 }
    alert_rule_test:
      - { alertname: LNetKernelRouteDown, eval_time: 6m }
      - alertname: LNetKernelRouteDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, net: tcp, gateway: 192.0.2.7@o2ib }
            exp_annotations: { summary: "The route to tcp through 192.0.2.7@o2ib is down on 2 kernel nodes" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_kernel_interface_packets_total{nid="192.0.2.1@o2ib"}', values: 0+1000x20 }
      - { series: 'lnetd_kernel_interface_lost_packets_total{nid="192.0.2.1@o2ib"}', values: 0x4 5+5x15 }
      - { series: 'lnetd_kernel_interface_packets_total{nid="192.0.2.1@tcp"}', values: 0+1000x20 }
      - { series: 'lnetd_kernel_interface_lost_packets_total{nid="192.0.2.1@tcp"}', values: 0x4 5+5x15 }
    alert_rule_test:
      - { alertname: LNetKernelRailLosesPackets, eval_time: 4m }
      - alertname: LNetKernelRailLosesPackets
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, nid: 192.0.2.1@o2ib }
            exp_annotations: { summary: "192.0.2.1@o2ib loses packets: see 'lnetd why'" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_kernel_target_up{instance="a",target="demo-OST0000"}', values: 1x4 0x9 }
      - { series: 'lnetd_kernel_target_up{instance="b",target="demo-OST0000"}', values: 1x4 0x9 }
    alert_rule_test:
      - { alertname: LustreTargetDown, eval_time: 6m }
      - alertname: LustreTargetDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, target: demo-OST0000 }
            exp_annotations: { summary: "2 clients are not connected to demo-OST0000" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_kernel_target_evicted_timestamp_seconds{instance="a",target="demo-OST0000"}', values: _x5 300x20 }
    alert_rule_test:
      - { alertname: LustreClientsEvicted, eval_time: 20m }
      - alertname: LustreClientsEvicted
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, target: demo-OST0000 }
            exp_annotations: { summary: "demo-OST0000 has evicted 1 clients: see 'lnetd why' on its server" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_kernel_evictions_total{target="demo-OST0000"}', values: 0x4 1x9 }
    alert_rule_test:
      - { alertname: LustreServerEvicts, eval_time: 4m }
      - alertname: LustreServerEvicts
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, target: demo-OST0000 }
            exp_annotations: { summary: "demo-OST0000 has evicted clients: see 'lnetd why'" }

  - interval: 1m
    input_series:
      - { series: 'lnetd_kernel_setting{job="clients",instance="a",name="lnet.lnet_retry_count"}', values: 2x20 }
      - { series: 'lnetd_kernel_setting{job="clients",instance="b",name="lnet.lnet_retry_count"}', values: 2x20 }
      - { series: 'lnetd_kernel_setting{job="clients",instance="c",name="lnet.lnet_retry_count"}', values: 2x4 0x15 }
    alert_rule_test:
      - { alertname: LNetKernelSettingDiffers, eval_time: 10m }
      - alertname: LNetKernelSettingDiffers
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: info, job: clients, instance: c, name: lnet.lnet_retry_count }
            exp_annotations: { summary: "lnet.lnet_retry_count is 0 here, unlike on most hosts of this job" }
