apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  template:
    spec:
      initContainers:
        - name: ttftproxy
          env:
            - {name: TTFTPROXY_STORE_URL, value: "clickhouse://ttftproxy@ttftproxy-store:9000/ttftproxy"}
            - name: TTFTPROXY_STORE_PASSWORD
              valueFrom:
                secretKeyRef: {name: ttftproxy, key: store-password}
            # It has the lines that a long outage of the store drops.
            - {name: TTFTPROXY_RECORD_PATH, value: /records/requests.jsonl}
          volumeMounts:
            - {name: records, mountPath: /records}
      volumes:
        - {name: records, emptyDir: {sizeLimit: 2Gi}}
