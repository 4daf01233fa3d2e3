apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: vllm
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vllm
        ttft_preset: general # the TTFT alert's target: chat 2 s, general 4 s, batch 8 s. TTFTPROXY_METRICS_TTFT_TARGET sets any other
    spec:
      # The longest stream that a rollout waits for. vLLM's preStop ends as soon as none is open.
      terminationGracePeriodSeconds: 630
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named vllm would set VLLM_PORT, which vLLM reads
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A native sidecar (Kubernetes 1.29): it starts before vLLM and is stopped after it.
        - name: ttftproxy
          image: ttftproxy
          restartPolicy: Always
          env:
            - {name: TTFTPROXY_LISTEN, value: ":8080"}
            - {name: TTFTPROXY_SPANS_EXPECTED, value: "true"}
            - {name: TTFTPROXY_DRAIN_TIMEOUT, value: 20s}
            - {name: TTFTPROXY_LOG_FORMAT, value: json}
            - name: TTFTPROXY_METRICS_BEARER_TOKEN # only a scraper with it is told who sent the requests
              valueFrom:
                secretKeyRef: {name: ttftproxy, key: metrics-token, optional: true}
            - name: TTFTPROXY_LABEL_KEY # one for all replicas, so that a prompt can be found in another's cache
              valueFrom:
                secretKeyRef: {name: ttftproxy, key: label-key, optional: true}
            # With TTFTPROXY_OTLP_ENDPOINT, your collector gets a span for each request, and vLLM's too.
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /_ttft/healthz, port: 8080}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /_ttft/healthz, port: 8080}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi} # no CPU limit: throttling would delay tokens
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.35.0
          command: [vllm, serve, Qwen/Qwen3-0.6B]
          args:
            - --host=127.0.0.1 # so that no traffic goes around the proxy
            - --port=8000
            - --otlp-traces-endpoint=http://127.0.0.1:8081/v1/traces
            - --enable-prompt-tokens-details
          env:
            - {name: OTEL_EXPORTER_OTLP_TRACES_PROTOCOL, value: http/protobuf}
            - {name: HOME, value: /home/vllm}
            - {name: USER, value: vllm} # the image has no user of this id
          # These two go through the proxy, as clients do.
          startupProbe:
            httpGet: {path: /health, port: 8080}
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health, port: 8080}
            timeoutSeconds: 5
          # This one does not, so that a fault of the proxy never reloads the model.
          livenessProbe:
            exec:
              command: [python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
            periodSeconds: 30
            timeoutSeconds: 10
          lifecycle:
            # vLLM gets SIGTERM before the sidecar does, so it is vLLM that must wait for the streams.
            preStop:
              exec:
                command:
                  - python3
                  - -c
                  - |
                    import json, time, urllib.request
                    time.sleep(10)  # until the Service has stopped sending requests
                    end = time.time() + 590
                    while time.time() < end:
                        with urllib.request.urlopen("http://127.0.0.1:8081/api/summary?window=1s", timeout=10) as reply:
                            if json.load(reply)["all"]["running"] == 0:
                                break
                        time.sleep(1)
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/vllm}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: home, emptyDir: {}} # holds the model; use a PersistentVolumeClaim to keep it
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
