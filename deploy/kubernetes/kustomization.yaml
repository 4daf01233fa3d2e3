apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - podmonitor.yaml # needs the Prometheus Operator; remove it otherwise
images:
  - name: ttftproxy
    newName: ttftproxy # where you pushed the image
    newTag: local
