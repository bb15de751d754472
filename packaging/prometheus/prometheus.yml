# An example for: lnetd serve --metrics 127.0.0.1:9988 --probe-target '192.0.2.[2-3]@o2ib'
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml, kernel.yml, mesh.yml]

scrape_configs:
  - job_name: lnetd
    static_configs:
      - targets: ["127.0.0.1:9988"]

  - job_name: lnetd-probe
    metrics_path: /probe
    static_configs:
      - targets: ["192.0.2.2@o2ib", "192.0.2.3@o2ib"]
    relabel_configs:
      - { source_labels: [__address__], target_label: __param_target }
      - { source_labels: [__param_target], target_label: instance }
      - { target_label: __address__, replacement: "127.0.0.1:9988" }
