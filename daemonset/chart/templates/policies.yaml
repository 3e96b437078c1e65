apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: nodewright-agent}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:nodewright-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: report
      expression: "(variables.node.matches('^(grant|report|nodewright)[.]') ? 'report.' : '') + variables.node"
  validations:
    - expression: variables.node != '' && object.metadata.name == variables.report
      message: an agent may write only its own node's report
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: nodewright-agent}
spec:
  policyName: nodewright-agent
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: nodewright-warnings}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com]
        apiVersions: ["*"]
        resources: [nodewrights, skyhooks]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: edited
      expression: oldObject == null || oldObject.spec != object.spec
  validations:
    - expression: >-
        !object.spec.cordon || size(object.spec.nodeSelectors.?matchLabels.orValue({})) > 0 ||
        size(object.spec.nodeSelectors.?matchExpressions.orValue([])) > 0
      message: "cordon: true with no nodeSelectors cordons every node of the cluster"
    - expression: "!object.spec.runtimeRequired || object.spec.sequencing != 'all'"
      message: "sequencing: all with runtimeRequired lets one failing node keep later resources, and so the gate, from every other"
    - expression: >-
        object.spec.packages.all(key, has(object.spec.packages[key].image) || has(object.spec.packages[key].builtin) ||
        !has(object.spec.packages[key].configMap) || object.spec.packages[key].configMap.exists(name, name.endsWith('.sh')))
      message: "a package with neither image nor builtin runs scripts such as apply.sh, and its configMap has none"
    - expression: object.spec.packages.all(key, !has(object.spec.packages[key].agentImageOverride))
      message: "agentImageOverride has no effect: packages run on the host, without an agent image of their own"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: nodewright-warnings}
spec:
  policyName: nodewright-warnings
  validationActions: [Warn]
