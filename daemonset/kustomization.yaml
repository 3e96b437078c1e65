# The plain manifests. Their image, registry.invalid/nodewright, is to be replaced; see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - manifests/namespace.yaml
  - chart/files/crds.yaml
  - manifests/nodewright.yaml
