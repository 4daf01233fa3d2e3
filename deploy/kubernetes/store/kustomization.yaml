# History in ClickHouse, and the fleet's page. Turn it on with: kustomize edit add component store
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - clickhouse.yaml # remove it if you have one, and change the URL in the other two files
  - fleet.yaml
patches:
  - path: sidecar.yaml
