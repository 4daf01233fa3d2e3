apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ttftproxy-store
spec:
  serviceName: ttftproxy-store
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ttftproxy-store
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ttftproxy-store
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 101 # the image's
        runAsGroup: 101
        fsGroup: 101
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: clickhouse
          image: clickhouse/clickhouse-server:26.7
          env:
            - {name: CLICKHOUSE_USER, value: ttftproxy}
            - name: CLICKHOUSE_PASSWORD
              valueFrom:
                secretKeyRef: {name: ttftproxy, key: store-password}
          ports:
            - {name: native, containerPort: 9000}
          readinessProbe:
            httpGet: {path: /ping, port: 8123}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/clickhouse}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi} # docs/operating.md works out the size
---
apiVersion: v1
kind: Service
metadata:
  name: ttftproxy-store
spec:
  selector:
    app.kubernetes.io/name: ttftproxy-store
  ports:
    - {name: native, port: 9000}
