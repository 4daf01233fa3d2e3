apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: vllm
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: vllm
  jobLabel: app.kubernetes.io/name
  podTargetLabels: [ttft_preset]
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      authorization:
        credentials: {name: ttftproxy, key: metrics-token}
