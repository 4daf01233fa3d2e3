apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector:
    app.kubernetes.io/name: vllm
  ports:
    - {name: http, port: 8000, targetPort: 8080} # clients keep vLLM's port, and reach the proxy
