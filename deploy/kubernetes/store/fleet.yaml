apiVersion: apps/v1
kind: Deployment
metadata:
  name: ttftproxy-fleet
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ttftproxy-fleet
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ttftproxy-fleet
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: page
          image: ttftproxy
          args: [report, "clickhouse://ttftproxy@ttftproxy-store:9000/ttftproxy", --serve, ":8082"]
          env:
            - name: TTFTPROXY_STORE_PASSWORD
              valueFrom:
                secretKeyRef: {name: ttftproxy, key: store-password}
            - name: TTFTPROXY_ADMIN_BEARER_TOKEN # a browser's password
              valueFrom:
                secretKeyRef: {name: ttftproxy, key: page-token}
          ports:
            - {name: http, containerPort: 8082}
          readinessProbe:
            tcpSocket: {port: 8082}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: ttftproxy-fleet
spec:
  selector:
    app.kubernetes.io/name: ttftproxy-fleet
  ports:
    - {name: http, port: 8082}
