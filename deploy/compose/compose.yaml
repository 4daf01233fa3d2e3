# vLLM, the proxy, Prometheus and Grafana on one host with an NVIDIA GPU. Every port is on loopback.
name: ttftproxy
services:
  vllm:
    image: vllm/vllm-openai:${VLLM_VERSION:-v0.35.0}
    entrypoint: [vllm, serve]
    command:
      - ${MODEL:-Qwen/Qwen3-0.6B}
      - --otlp-traces-endpoint=http://ttftproxy:8081/v1/traces
      - --enable-prompt-tokens-details
    environment:
      HF_TOKEN: ${HF_TOKEN:-}
      OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: http/protobuf
      OTEL_EXPORTER_OTLP_TRACES_HEADERS: Authorization=Bearer%20${ADMIN_TOKEN:-local}
    shm_size: 8gb
    volumes: [models:/root/.cache/huggingface]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  ttftproxy:
    build: ../..
    environment:
      TTFTPROXY_UPSTREAM_URL: http://vllm:8000
      TTFTPROXY_ADMIN_LISTEN: ":8081"
      TTFTPROXY_ADMIN_BEARER_TOKEN: ${ADMIN_TOKEN:-local}
      TTFTPROXY_LABEL_KEY: ${LABEL_KEY:-} # give every host the same, so that a prompt can be found in another's cache
      TTFTPROXY_SPANS_EXPECTED: "true"
      TTFTPROXY_OTLP_ENDPOINT: ${OTLP_ENDPOINT:-} # a collector for each request's span, and for vLLM's
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    depends_on:
      vllm: {condition: service_started, required: false} # so that it drains before vLLM stops
    stop_grace_period: 75s
    read_only: true
    cap_drop: [ALL]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus:/etc/prometheus/ttftproxy:ro
    configs: [{source: admin-token, target: /etc/prometheus/admin-token}]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/dashboard.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/ttftproxy.yml:ro
      - ../grafana:/etc/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

configs:
  admin-token:
    content: ${ADMIN_TOKEN:-local}

volumes:
  models:
