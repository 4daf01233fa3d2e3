global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [ttftproxy/rules.yml, ttftproxy/alerts.yml]
scrape_configs:
  - job_name: vllm
    static_configs:
      - targets: ["ttftproxy:8080"]
        labels: {ttft_preset: general}
