# Start Prometheus with --enable-feature=exemplar-storage, or it drops the links to traces.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: tokenwait
    static_configs:
      - targets: ["proxy:8081"] # the admin port
