{{- range $component := list "agent" "controller" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodewright-{{ $component }}, namespace: {{ $.Release.Namespace }}}
---
{{- range $kind := list "Role" "ClusterRole" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: nodewright-{{ $component }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: nodewright-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: nodewright-{{ $component }}, namespace: {{ $.Release.Namespace }}}
---
{{- end }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodewright-agent}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # The health check reads the kubelet's heartbeat in kube-node-lease.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodewright-agent, namespace: {{ .Release.Namespace }}}
rules:
  # The admission policy narrows the writes to the agent's own report.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodewright-controller}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  # patch gives notice; delete is for drainConfig.disableEviction.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Tells upstream's operator from a tenant's pod that looks like it.
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com], resources: [nodewrights, skyhooks], verbs: [list, watch, patch]}
  - {apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com], resources: [nodewrights/status, skyhooks/status], verbs: [update]}
  - {apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com], resources: [deploymentpolicies], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodewright-controller, namespace: {{ .Release.Namespace }}}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodewright.leader], verbs: [patch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [list, watch]}
