apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: skyhooks.skyhook.nvidia.com, annotations: {helm.sh/resource-policy: keep}}
spec:
  group: skyhook.nvidia.com
  scope: Cluster
  names: {kind: Skyhook, plural: skyhooks}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: skyhook-controller-manager, labels: {control-plane: controller-manager, lab: "true"}}
spec:
  selector: {matchLabels: {control-plane: controller-manager}}
  template:
    metadata: {labels: {control-plane: controller-manager}}
    spec: {containers: [{name: manager, image: "busybox:1"}], tolerations: [{operator: Exists}]}
