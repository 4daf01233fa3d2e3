global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [ttftproxy/rules.yml, ttftproxy/alerts.yml]
scrape_configs:
  - job_name: vllm
    # Only a scraper with a token is told who sent the requests.
    authorization: {credentials_file: /etc/prometheus/admin-token}
    static_configs:
      - targets: ["ttftproxy:8081"]
        labels: {ttft_preset: general}
