# Generated from the types in api/. See api/tests/generated/.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: nodewrights.nodewright.nvidia.com
spec:
  group: nodewright.nvidia.com
  names:
    kind: NodeWright
    plural: nodewrights
    singular: nodewright
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.status
      name: Status
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodesInProgress
      name: Nodes In-Progress
      type: integer
    - jsonPath: .status.completeNodes
      name: Complete Nodes
      type: string
    - jsonPath: .status.packageList
      name: Packages
      type: string
    - jsonPath: .spec.deploymentPolicy
      name: Policy
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Packages for the hosts of selected nodes.
        properties:
          spec:
            default: {}
            description: What to put on which nodes, and how carefully.
            properties:
              additionalTolerations:
                default: []
                description: A node with a NoSchedule or NoExecute taint that is not tolerated is blocked.
                items:
                  properties:
                    effect:
                      default: ""
                      description: The taint's effect. Empty means every effect.
                      enum:
                      - ""
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      default: ""
                      description: The taint's key. Empty, with `Exists`, means every key.
                      type: string
                    operator:
                      default: ""
                      description: Empty means `Equal`.
                      enum:
                      - ""
                      - Equal
                      - Exists
                      type: string
                    tolerationSeconds:
                      description: >-
                        Accepted as in a pod. A taint never stops work in flight, so there is nothing
                        for it to time.
                      format: int64
                      type: integer
                    value:
                      default: ""
                      description: The taint's value, for `Equal`.
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .operator
                    message: Exists takes no value, and Equal needs a key
                    rule: "self.operator == 'Exists' ? size(self.value) == 0 : size(self.key) > 0"
                maxItems: 256
                type: array
              autoTaintNewNodes:
                default: false
                description: "With runtimeRequired: taint selected nodes that have never been touched."
                type: boolean
              cordon:
                default: false
                description: "Cordon each selected node once: when this completes on it or its taint is removed, whichever is first."
                type: boolean
              deploymentPolicy:
                description: The name of a DeploymentPolicy in the same API group.
                maxLength: 253
                type: string
              deploymentPolicyOptions:
                default: {}
                description: Settings of the DeploymentPolicy that this resource overrides.
                properties:
                  resetBatchStateOnCompletion:
                    description: Overrides the policy's setting.
                    type: boolean
                type: object
              drainConfig:
                default:
                  deleteEmptyDirData: true
                  disableEviction: false
                  force: true
                  ignoreDaemonSets: true
                description: How pods leave a node before it is disrupted.
                properties:
                  deleteEmptyDirData:
                    default: true
                    description: If false, a pod with an emptyDir volume blocks the drain.
                    type: boolean
                  disableEviction:
                    default: false
                    description: Delete pods instead of evicting them, which passes PodDisruptionBudgets by.
                    type: boolean
                  force:
                    default: true
                    description: If false, a pod with no controller blocks the drain.
                    type: boolean
                  gracePeriod:
                    description: "How long each pod gets to stop. Default: the pod's own."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  ignoreDaemonSets:
                    default: true
                    description: If false, DaemonSet pods that do not tolerate the mark in use are evicted too.
                    type: boolean
                  timeout:
                    description: "How long a drain may take before it is rolled back. Default: no limit."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              drift:
                description: Run finished packages' checks again.
                properties:
                  action:
                    default: Report
                    description: "`Repair` runs a package again when its checks fail."
                    enum:
                    - Report
                    - Repair
                    type: string
                  interval:
                    description: Time between two runs of the checks, give or take a tenth.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                    type: string
                required:
                - interval
                type: object
                x-kubernetes-validations:
                - fieldPath: .interval
                  message: must be at least 1s
                  rule: duration(self.interval) >= duration('1s')
              healthCheck:
                default: {}
                description: >-
                  After a change, a serving node keeps its slot until all that worked before
                  works again.
                properties:
                  ignore:
                    description: |-
                      What the change is meant to take away: units, extended resources, and DaemonSets or static pods as
                      `namespace/name`. `*` matches anything.
                    items:
                      maxLength: 320
                      type: string
                    maxItems: 64
                    type: array
                  timeout:
                    description: "How long pods and devices have to come back, and a host to reboot. Default: 20m."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .timeout
                  message: must be at least 1s
                  rule: "!has(self.timeout) || duration(self.timeout) >= duration('1s')"
              holdWhile:
                default: []
                description: >-
                  PromQL queries. While any gives a sample or an error, no further node is
                  admitted.
                items:
                  maxLength: 4096
                  minLength: 1
                  type: string
                maxItems: 16
                type: array
              interruptionBudget:
                default: {}
                description: "How many nodes may work at once. Default: one, then waves that grow to 10% with an interrupt, or else 25%."
                properties:
                  count:
                    description: A number of nodes. Zero admits none.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  percent:
                    description: A share of the nodes, rounded down, and at least 1. Zero admits none.
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: set count or percent, not both
                  rule: "!has(self.count) || !has(self.percent)"
              isolation:
                default: Cordon
                description: What keeps pods off a node while it is drained and disrupted.
                enum:
                - Cordon
                - Taint
                type: string
              nodeSelectors:
                default: {}
                description: "The nodes to configure. Default: every node."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 256
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there, with these values.
                    type: object
                type: object
              notice:
                description: Time between telling a node's pods and evicting them.
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                type: string
              packages:
                additionalProperties:
                  properties:
                    agentImageOverride:
                      description: "Accepted, and has no effect: packages run without an agent image of their own."
                      type: string
                    builtin:
                      description: "A package that ships with the agent. With neither this nor an image: `script`."
                      enum:
                      - script
                      - sysctl
                      - kernel-modules
                      - kernel-cmdline
                      - files
                      - systemd-unit
                      - os-packages
                      - reboot-required
                      type: string
                    configInterrupts:
                      additionalProperties:
                        properties:
                          services:
                            description: The systemd units that a `service` interrupt restarts, in order.
                            items:
                              maxLength: 255
                              pattern: ^[\w:.@\\][-\w:.@\\]*$
                              type: string
                            maxItems: 64
                            type: array
                          type:
                            description: "`noop` only drains. `restartAllServices` reloads sysctl settings, despite its name."
                            enum:
                            - noop
                            - service
                            - restartAllServices
                            - reboot
                            type: string
                        required:
                        - type
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .services
                          message: a service interrupt needs services
                          rule: self.type != 'service' || (has(self.services) && size(self.services) > 0)
                      description: A configMap key, or a glob, to the interrupt that a change of it needs.
                      maxProperties: 256
                      type: object
                    configMap:
                      additionalProperties:
                        type: string
                      description: Files for the package's configmaps/ folder.
                      maxProperties: 256
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a key is a file name of letters, digits, '-', '_' and '.', and does not start
                          with '..'
                        rule: >-
                          self.all(k, k.matches('^[-._a-zA-Z0-9]{1,253}$') && k != '.' &&
                          !k.startsWith('..'))
                    containerSHA:
                      description: Pulled in place of the tag. Changing only this is not an upgrade.
                      pattern: ^sha256:[0-9a-f]{64}$
                      type: string
                    dependsOn:
                      additionalProperties:
                        maxLength: 128
                        type: string
                      description: Packages of this resource that must be complete first, with their versions.
                      maxProperties: 128
                      type: object
                    env:
                      description: Variables for the package's steps.
                      items:
                        properties:
                          name:
                            description: The variable's name.
                            pattern: ^[ -<>-~]+$
                            type: string
                          value:
                            description: "`$(VAR)` stands for an earlier variable, KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT; `$$` for `$`."
                            type: string
                          valueFrom:
                            description: "In place of a value: one source of it."
                            maxProperties: 1
                            minProperties: 1
                            properties:
                              configMapKeyRef:
                                description: A ConfigMap in the controller's namespace.
                                properties:
                                  key:
                                    description: The key within it.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The object's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9][-a-z0-9.]*$
                                    type: string
                                  optional:
                                    default: false
                                    description: If the object or the key is missing, leave the variable unset and do not fail.
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                description: A fact about the node.
                                properties:
                                  apiVersion:
                                    description: Accepted as in a pod.
                                    pattern: ^(v1)?$
                                    type: string
                                  fieldPath:
                                    description: The node's name, or its address.
                                    enum:
                                    - spec.nodeName
                                    - status.hostIP
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                description: "Refused: steps do not run in a pod."
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: "not supported: steps do not run in a pod"
                                  rule: "false"
                              resourceFieldRef:
                                description: "Refused: steps do not run in a pod."
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: "not supported: steps do not run in a pod"
                                  rule: "false"
                              secretKeyRef:
                                description: A Secret in the controller's namespace.
                                properties:
                                  key:
                                    description: The key within it.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The object's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9][-a-z0-9.]*$
                                    type: string
                                  optional:
                                    default: false
                                    description: If the object or the key is missing, leave the variable unset and do not fail.
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: set value or valueFrom, not both
                          rule: "!has(self.valueFrom) || !has(self.value) || size(self.value) == 0"
                      maxItems: 256
                      type: array
                    gracefulShutdown:
                      description: From SIGTERM to SIGKILL when a step is stopped. Default 30s.
                      maxLength: 32
                      pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    image:
                      description: The image's repository. For a digest, use containerSHA.
                      maxLength: 512
                      pattern: ^([-a-zA-Z0-9.\[\]:]+/)?[a-z0-9][-a-z0-9._/]*(:[-\w.+]+)?$
                      type: string
                    interrupt:
                      description: >-
                        What the host needs after the package is applied. The node is drained before
                        the first stage.
                      properties:
                        services:
                          description: The systemd units that a `service` interrupt restarts, in order.
                          items:
                            maxLength: 255
                            pattern: ^[\w:.@\\][-\w:.@\\]*$
                            type: string
                          maxItems: 64
                          type: array
                        type:
                          description: "`noop` only drains. `restartAllServices` reloads sysctl settings, despite its name."
                          enum:
                          - noop
                          - service
                          - restartAllServices
                          - reboot
                          type: string
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .services
                        message: a service interrupt needs services
                        rule: self.type != 'service' || (has(self.services) && size(self.services) > 0)
                    name:
                      description: If given, the same as the package's key.
                      maxLength: 43
                      type: string
                    resources:
                      description: "Bounds for each step's cgroup: all four or none. Default: no limit."
                      properties:
                        cpuLimit:
                          description: The most CPU time that the step gets.
                          maxLength: 32
                          minimum: 0
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        cpuRequest:
                          description: The step's share of CPU time under contention.
                          maxLength: 32
                          minimum: 0
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        memoryLimit:
                          description: The most memory that the step gets.
                          maxLength: 32
                          minimum: 0
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        memoryRequest:
                          description: Memory that the step keeps when the host runs short.
                          maxLength: 32
                          minimum: 0
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      type: object
                      x-kubernetes-validations:
                      - message: set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit, or none
                        rule: >-
                          has(self.cpuRequest) == has(self.cpuLimit) && has(self.cpuLimit) ==
                          has(self.memoryRequest) && has(self.memoryRequest) == has(self.memoryLimit)
                      - message: cpuLimit is below cpuRequest
                        rule: "!has(self.cpuLimit) || !has(self.cpuRequest) || !quantity(string(self.cpuLimit)).isLessThan(quantity(string(self.cpuRequest)))"
                      - message: memoryLimit is below memoryRequest
                        rule: "!has(self.memoryLimit) || !has(self.memoryRequest) || !quantity(string(self.memoryLimit)).isLessThan(quantity(string(self.memoryRequest)))"
                    stageTimeout:
                      description: The time limit of one attempt at a stage. Default 1h; 0 is unlimited.
                      maxLength: 32
                      pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    uninstall:
                      description: Whether the package can be uninstalled. By default it stays on the host.
                      properties:
                        apply:
                          default: false
                          description: Uninstall it now.
                          type: boolean
                        enabled:
                          default: false
                          description: >-
                            The package is uninstalled when it is removed or downgraded, or its resource is
                            deleted.
                          type: boolean
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .apply
                        message: apply needs enabled
                        rule: self.enabled || !self.apply
                    version:
                      description: A semantic version, which is also the image's tag.
                      maxLength: 128
                      pattern: ^v?[0-9]{1,18}(\.[0-9]{1,18}){0,2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$
                      type: string
                  required:
                  - version
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .builtin
                    message: set image or builtin, not both
                    rule: "!has(self.image) || !has(self.builtin)"
                  - fieldPath: .image
                    message: an inline tag must equal version
                    rule: "!has(self.image) || !self.image.matches(':[^/]*$') || self.image.endsWith(':' + self.version)"
                  - fieldPath: .containerSHA
                    message: containerSHA needs an image
                    rule: has(self.image) || !has(self.containerSHA)
                  - fieldPath: .configInterrupts
                    message: each key must be a configMap key, or a glob that matches one
                    rule: "!has(self.configInterrupts) || (has(self.configMap) && self.configInterrupts.all(k, k in self.configMap || k.contains('*') || k.contains('?')))"
                  - fieldPath: .interrupt
                    message: reboot-required asks for its own reboots, and takes no interrupt
                    rule: "!has(self.builtin) || self.builtin != 'reboot-required' || !(has(self.interrupt) || has(self.configInterrupts))"
                default: {}
                description: The packages, by name. With none, the resource completes at once.
                maxProperties: 128
                type: object
                x-kubernetes-validations:
                - message: >-
                    a package's key is lower-case letters, digits and '-', starts with a letter,
                    and has at most 43 characters
                  rule: self.all(k, k.matches('^[a-z][-a-z0-9]{0,42}$'))
                - message: a package's name must equal its key
                  rule: self.all(k, !has(self[k].name) || size(self[k].name) == 0 || self[k].name == k)
                - message: dependsOn must name packages of this resource, at their exact versions
                  rule: >-
                    self.all(k, !has(self[k].dependsOn) || self[k].dependsOn.all(d, d in self &&
                    self[d].version == self[k].dependsOn[d]))
              podNonInterruptLabels:
                default: {}
                description: "Running or Pending pods that match are never evicted; the node waits. Default: no pod."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 256
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there, with these values.
                    type: object
                type: object
              priority:
                default: 200
                description: Lower runs first on each node; ties go by name.
                maximum: 2147483647
                minimum: 1
                type: integer
              quarantine:
                description: Keep workloads off faulty nodes.
                properties:
                  limit:
                    default: {}
                    description: Past this many nodes, no more are quarantined. Default 20%.
                    properties:
                      count:
                        description: A number of nodes. Zero admits none.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      percent:
                        description: A share of the nodes, rounded down, and at least 1. Zero admits none.
                        maximum: 100
                        minimum: 0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: set count or percent, not both
                      rule: "!has(self.count) || !has(self.percent)"
                  rules:
                    description: Each names one fault, and what to do about it.
                    items:
                      properties:
                        cordon:
                          default: false
                          description: Cordon the node while the fault lasts.
                          type: boolean
                        for:
                          description: How long the fault must last before the node is marked. Default 0.
                          maxLength: 32
                          pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                          type: string
                        interrupt:
                          description: "The remedy: drain the node and do this, once."
                          properties:
                            services:
                              description: The systemd units that a `service` interrupt restarts, in order.
                              items:
                                maxLength: 255
                                pattern: ^[\w:.@\\][-\w:.@\\]*$
                                type: string
                              maxItems: 64
                              type: array
                            type:
                              description: "`noop` only drains. `restartAllServices` reloads sysctl settings, despite its name."
                              enum:
                              - noop
                              - service
                              - restartAllServices
                              - reboot
                              type: string
                          required:
                          - type
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .services
                            message: a service interrupt needs services
                            rule: self.type != 'service' || (has(self.services) && size(self.services) > 0)
                        name:
                          description: Names the rule in status and Events.
                          maxLength: 63
                          pattern: ^[a-z0-9][-a-z0-9]*$
                          type: string
                        nodeCondition:
                          description: "The fault: the Node has this condition."
                          properties:
                            status:
                              description: The status that means a fault.
                              enum:
                              - "True"
                              - "False"
                              - Unknown
                              type: string
                            type:
                              description: The condition's type, such as `KernelDeadlock`.
                              type: string
                          required:
                          - status
                          - type
                          type: object
                        package:
                          description: "The fault: this package's checks fail."
                          maxLength: 43
                          type: string
                        taints:
                          default: []
                          description: Taints for the node while the fault lasts.
                          items:
                            properties:
                              effect:
                                description: What it does to pods that do not tolerate it.
                                enum:
                                - NoSchedule
                                - PreferNoSchedule
                                - NoExecute
                                type: string
                              key:
                                description: The taint's key.
                                maxLength: 317
                                pattern: >-
                                  ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              value:
                                description: "The taint's value. Default: none."
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                type: string
                            required:
                            - effect
                            - key
                            type: object
                          maxItems: 16
                          type: array
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: "set one trigger: nodeCondition or package"
                        rule: has(self.nodeCondition) != has(self.__package__)
                      - message: a rule needs cordon or taints
                        rule: self.cordon || size(self.taints) > 0
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                required:
                - rules
                type: object
              runtimeRequired:
                default: false
                description: A node keeps the runtime-required taint until this resource is complete on it.
                type: boolean
              runtimeRequiredCordonAfter:
                default: false
                description: "The hand-off: the write that removes the taint also cordons the node, and someone else uncordons it."
                type: boolean
              sequencing:
                default: node
                description: >-
                  With `all`, no node starts a later resource until every node has finished this
                  one.
                enum:
                - node
                - all
                type: string
              serial:
                default: false
                description: One package at a time on a node. Otherwise independent packages run in parallel.
                type: boolean
              soak:
                description: >-
                  A finished node keeps its slot this long, and must stay Ready and pass its
                  checks.
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                type: string
              validateAfterInterrupt:
                default: false
                description: >-
                  Hand the node off after each disruption. It keeps its slot until someone else
                  uncordons it.
                type: boolean
              windows:
                default: []
                description: "Disruptions start only inside one of these. Default: always."
                items:
                  properties:
                    days:
                      default: []
                      description: "The days on which the window opens: `Mon` or `Monday`, and so on. Default: every day."
                      items:
                        pattern: >-
                          ^(Mon(day)?|Tue(sday)?|Wed(nesday)?|Thu(rsday)?|Fri(day)?|Sat(urday)?|Sun(day)?)$
                        type: string
                      maxItems: 7
                      type: array
                    end:
                      description: "`HH:MM`. If it is not after the start, the window closes on the next day."
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    start:
                      description: "`HH:MM`."
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: An IANA name. Default UTC.
                      maxLength: 64
                      pattern: ^[A-Za-z][-+_/A-Za-z0-9]*$
                      type: string
                  required:
                  - end
                  - start
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .timeZone
                    message: timeZone must be an IANA name, such as Europe/Berlin
                    rule: "!has(self.timeZone) || (self.timeZone != 'Local' && timestamp('2024-01-01T00:00:00Z').getHours(self.timeZone) >= 0)"
                maxItems: 64
                type: array
            type: object
            x-kubernetes-validations:
            - fieldPath: .deploymentPolicy
              message: set deploymentPolicy or interruptionBudget, not both
              rule: "!has(self.deploymentPolicy) || size(self.deploymentPolicy) == 0 || !has(self.interruptionBudget) || !(has(self.interruptionBudget.count) || has(self.interruptionBudget.percent))"
            - fieldPath: .quarantine.rules
              message: >-
                a rule's package must be one of this resource's, and needs drift to run its
                checks
              rule: "!has(self.quarantine) || self.quarantine.rules.all(r, !has(r.__package__) || (has(self.drift) && r.__package__ in self.packages))"
          status:
            properties:
              compartmentStatuses:
                additionalProperties:
                  properties:
                    batchState:
                      description: "With a strategy: how its batches have gone."
                      properties:
                        completedNodes:
                          description: Nodes that succeeded in batches that have ended.
                          minimum: 0
                          type: integer
                        consecutiveFailures:
                          description: Failed batches in a row.
                          minimum: 0
                          type: integer
                        currentBatch:
                          description: Counted from 1.
                          minimum: 0
                          type: integer
                        failedNodes:
                          description: Nodes that failed in batches that have ended.
                          minimum: 0
                          type: integer
                        lastBatchFailed:
                          description: That batch missed the threshold.
                          type: boolean
                        lastBatchSize:
                          description: Nodes in the last batch that ended.
                          minimum: 0
                          type: integer
                        shouldStop:
                          description: Failed batches have stopped the compartment.
                          type: boolean
                      required:
                      - completedNodes
                      - consecutiveFailures
                      - currentBatch
                      - failedNodes
                      - lastBatchFailed
                      - lastBatchSize
                      - shouldStop
                      type: object
                    ceiling:
                      description: Nodes that its budget admits at once.
                      minimum: 0
                      type: integer
                    completed:
                      description: Nodes that are complete.
                      minimum: 0
                      type: integer
                    inProgress:
                      description: Nodes at work.
                      minimum: 0
                      type: integer
                    matched:
                      description: Nodes in the compartment.
                      minimum: 0
                      type: integer
                    progressPercent:
                      description: Complete nodes, in percent.
                      minimum: 0
                      type: integer
                  required:
                  - ceiling
                  - completed
                  - inProgress
                  - matched
                  - progressPercent
                  type: object
                description: "With a DeploymentPolicy: each compartment's progress, by name."
                type: object
              completeNodes:
                default: ""
                description: Complete and selected nodes, as `3/5`.
                type: string
              conditions:
                description: "`Ready` is always there; the others only while they are true."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nextWindow:
                description: When the next window opens, while all are closed.
                type: string
              nodeDetails:
                description: "What unfinished nodes wait for, or why they failed: at most 20, the worst first."
                items:
                  properties:
                    message:
                      description: The cause in full, with a failure's last lines.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    since:
                      description: When the status or the reason last changed.
                      type: string
                    status:
                      description: This resource's status on the node.
                      enum:
                      - complete
                      - disabled
                      - paused
                      - waiting
                      - unknown
                      - blocked
                      - in_progress
                      - erroring
                      type: string
                  required:
                  - message
                  - node
                  - reason
                  - since
                  - status
                  type: object
                type: array
              nodeStatus:
                additionalProperties:
                  enum:
                  - complete
                  - disabled
                  - paused
                  - waiting
                  - unknown
                  - blocked
                  - in_progress
                  - erroring
                  type: string
                description: At most 100 nodes, unfinished ones first.
                type: object
              nodesInProgress:
                default: 0
                description: How many nodes are at work.
                minimum: 0
                type: integer
              observedGeneration:
                default: 0
                description: The generation that this status is about.
                format: int64
                type: integer
              packageList:
                default: ""
                description: Each package, as `name:version`.
                type: string
              rollout:
                description: >-
                  How the present revision has fared on serving nodes. A new installation goes on
                  from this.
                properties:
                  failedChecks:
                    default: 0
                    description: Nodes that have failed their health check or soak.
                    minimum: 0
                    type: integer
                  failedSteps:
                    default: 0
                    description: Nodes on which a step has failed for good.
                    minimum: 0
                    type: integer
                  passed:
                    default: 0
                    description: Nodes that have passed their health check.
                    minimum: 0
                    type: integer
                  removing:
                    description: It is the uninstall that is being rolled out.
                    type: boolean
                  reset:
                    description: The last request to resume or reset it.
                    type: string
                  revision:
                    default: ""
                    description: The name of its ControllerRevision.
                    type: string
                  stopped:
                    description: Why no further node starts.
                    type: string
                  vanished:
                    default: 0
                    description: Nodes that fell silent under the change, and were then deleted.
                    minimum: 0
                    type: integer
                type: object
              status:
                default: unknown
                description: >-
                  The worst status of any node, unless the resource is disabled, paused or
                  blocked as a whole.
                enum:
                - complete
                - disabled
                - paused
                - waiting
                - unknown
                - blocked
                - in_progress
                - erroring
                type: string
            type: object
        required:
        - spec
        title: NodeWright
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: deploymentpolicies.nodewright.nvidia.com
spec:
  group: nodewright.nvidia.com
  names:
    kind: DeploymentPolicy
    plural: deploymentpolicies
    singular: deploymentpolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How a rollout moves through a fleet.
        properties:
          spec:
            description: Splits a fleet into compartments, each with its own budget and batches.
            properties:
              compartments:
                default: []
                description: >-
                  A node in several takes fixed before linear before exponential, then the lower
                  ceiling, then the name.
                items:
                  properties:
                    budget:
                      description: How many of these nodes may work at once. It also caps each batch.
                      minProperties: 1
                      properties:
                        count:
                          description: A number of nodes. Zero admits none.
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        percent:
                          description: A share of the nodes, rounded down, and at least 1. Zero admits none.
                          maximum: 100
                          minimum: 0
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: set count or percent, not both
                        rule: "!has(self.count) || !has(self.percent)"
                    name:
                      description: Names the compartment in status and metrics.
                      maxLength: 63
                      minLength: 1
                      type: string
                    selector:
                      description: The compartment's nodes, among those that the resource selects.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                pattern: >-
                                  ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: How the label relates to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .values
                              message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 256
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must all be there, with these values.
                          type: object
                      type: object
                    strategy:
                      description: Without one, nodes go as the budget allows, in no batches.
                      maxProperties: 1
                      properties:
                        exponential:
                          description: >-
                            A batch is multiplied by `growthFactor` after success, and divided by it after
                            failure.
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch that must succeed.
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: "Failed batches in a row that stop the compartment. Default: it never stops."
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            growthFactor:
                              description: Default 2.
                              maximum: 2147483647
                              minimum: 2
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: >-
                                The progress, in percent, from which failures no longer shrink batches or stop
                                the compartment.
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        fixed:
                          description: Every batch has the first one's size.
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch that must succeed.
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: "Failed batches in a row that stop the compartment. Default: it never stops."
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: >-
                                The progress, in percent, from which failures no longer shrink batches or stop
                                the compartment.
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        linear:
                          description: A batch grows by `delta` after success, and shrinks by it after failure.
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch that must succeed.
                              maximum: 100
                              minimum: 1
                              type: integer
                            delta:
                              description: Default 1.
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: "Failed batches in a row that stop the compartment. Default: it never stops."
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: >-
                                The progress, in percent, from which failures no longer shrink batches or stop
                                the compartment.
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                      type: object
                  required:
                  - budget
                  - name
                  - selector
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .name
                    message: __default__ is reserved
                    rule: self.name != '__default__'
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              default:
                description: For nodes in no compartment.
                properties:
                  budget:
                    description: How many of these nodes may work at once. It also caps each batch.
                    minProperties: 1
                    properties:
                      count:
                        description: A number of nodes. Zero admits none.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      percent:
                        description: A share of the nodes, rounded down, and at least 1. Zero admits none.
                        maximum: 100
                        minimum: 0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: set count or percent, not both
                      rule: "!has(self.count) || !has(self.percent)"
                  strategy:
                    description: Without one, nodes go as the budget allows, in no batches.
                    maxProperties: 1
                    properties:
                      exponential:
                        description: >-
                          A batch is multiplied by `growthFactor` after success, and divided by it after
                          failure.
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch that must succeed.
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: "Failed batches in a row that stop the compartment. Default: it never stops."
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          growthFactor:
                            description: Default 2.
                            maximum: 2147483647
                            minimum: 2
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: >-
                              The progress, in percent, from which failures no longer shrink batches or stop
                              the compartment.
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      fixed:
                        description: Every batch has the first one's size.
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch that must succeed.
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: "Failed batches in a row that stop the compartment. Default: it never stops."
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: >-
                              The progress, in percent, from which failures no longer shrink batches or stop
                              the compartment.
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      linear:
                        description: A batch grows by `delta` after success, and shrinks by it after failure.
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch that must succeed.
                            maximum: 100
                            minimum: 1
                            type: integer
                          delta:
                            description: Default 1.
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: "Failed batches in a row that stop the compartment. Default: it never stops."
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: >-
                              The progress, in percent, from which failures no longer shrink batches or stop
                              the compartment.
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                    type: object
                required:
                - budget
                type: object
              resetBatchStateOnCompletion:
                description: >-
                  Start again from the first batch after completion or a new revision. Default
                  true.
                type: boolean
            required:
            - default
            type: object
        required:
        - spec
        title: DeploymentPolicy
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: skyhooks.skyhook.nvidia.com
spec:
  group: skyhook.nvidia.com
  names:
    kind: Skyhook
    plural: skyhooks
    singular: skyhook
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.status
      name: Status
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodesInProgress
      name: Nodes In-Progress
      type: integer
    - jsonPath: .status.completeNodes
      name: Complete Nodes
      type: string
    - jsonPath: .status.packageList
      name: Packages
      type: string
    - jsonPath: .spec.deploymentPolicy
      name: Policy
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Packages for the hosts of selected nodes.
        properties:
          spec:
            default: {}
            description: What to put on which nodes, and how carefully.
            properties:
              additionalTolerations:
                default: []
                description: A node with a NoSchedule or NoExecute taint that is not tolerated is blocked.
                items:
                  properties:
                    effect:
                      default: ""
                      description: The taint's effect. Empty means every effect.
                      enum:
                      - ""
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      default: ""
                      description: The taint's key. Empty, with `Exists`, means every key.
                      type: string
                    operator:
                      default: ""
                      description: Empty means `Equal`.
                      enum:
                      - ""
                      - Equal
                      - Exists
                      type: string
                    tolerationSeconds:
                      description: >-
                        Accepted as in a pod. A taint never stops work in flight, so there is nothing
                        for it to time.
                      format: int64
                      type: integer
                    value:
                      default: ""
                      description: The taint's value, for `Equal`.
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .operator
                    message: Exists takes no value, and Equal needs a key
                    rule: "self.operator == 'Exists' ? size(self.value) == 0 : size(self.key) > 0"
                maxItems: 256
                type: array
              autoTaintNewNodes:
                default: false
                description: "With runtimeRequired: taint selected nodes that have never been touched."
                type: boolean
              cordon:
                default: false
                description: "Cordon each selected node once: when this completes on it or its taint is removed, whichever is first."
                type: boolean
              deploymentPolicy:
                description: The name of a DeploymentPolicy in the same API group.
                maxLength: 253
                type: string
              deploymentPolicyOptions:
                default: {}
                description: Settings of the DeploymentPolicy that this resource overrides.
                properties:
                  resetBatchStateOnCompletion:
                    description: Overrides the policy's setting.
                    type: boolean
                type: object
              drainConfig:
                default:
                  deleteEmptyDirData: true
                  disableEviction: false
                  force: true
                  ignoreDaemonSets: true
                description: How pods leave a node before it is disrupted.
                properties:
                  deleteEmptyDirData:
                    default: true
                    description: If false, a pod with an emptyDir volume blocks the drain.
                    type: boolean
                  disableEviction:
                    default: false
                    description: Delete pods instead of evicting them, which passes PodDisruptionBudgets by.
                    type: boolean
                  force:
                    default: true
                    description: If false, a pod with no controller blocks the drain.
                    type: boolean
                  gracePeriod:
                    description: "How long each pod gets to stop. Default: the pod's own."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  ignoreDaemonSets:
                    default: true
                    description: If false, DaemonSet pods that do not tolerate the mark in use are evicted too.
                    type: boolean
                  timeout:
                    description: "How long a drain may take before it is rolled back. Default: no limit."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              drift:
                description: Run finished packages' checks again.
                properties:
                  action:
                    default: Report
                    description: "`Repair` runs a package again when its checks fail."
                    enum:
                    - Report
                    - Repair
                    type: string
                  interval:
                    description: Time between two runs of the checks, give or take a tenth.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                    type: string
                required:
                - interval
                type: object
                x-kubernetes-validations:
                - fieldPath: .interval
                  message: must be at least 1s
                  rule: duration(self.interval) >= duration('1s')
              healthCheck:
                default: {}
                description: >-
                  After a change, a serving node keeps its slot until all that worked before
                  works again.
                properties:
                  ignore:
                    description: |-
                      What the change is meant to take away: units, extended resources, and DaemonSets or static pods as
                      `namespace/name`. `*` matches anything.
                    items:
                      maxLength: 320
                      type: string
                    maxItems: 64
                    type: array
                  timeout:
                    description: "How long pods and devices have to come back, and a host to reboot. Default: 20m."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .timeout
                  message: must be at least 1s
                  rule: "!has(self.timeout) || duration(self.timeout) >= duration('1s')"
              holdWhile:
                default: []
                description: >-
                  PromQL queries. While any gives a sample or an error, no further node is
                  admitted.
                items:
                  maxLength: 4096
                  minLength: 1
                  type: string
                maxItems: 16
                type: array
              interruptionBudget:
                default: {}
                description: "How many nodes may work at once. Default: one, then waves that grow to 10% with an interrupt, or else 25%."
                properties:
                  count:
                    description: A number of nodes. Zero admits none.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  percent:
                    description: A share of the nodes, rounded down, and at least 1. Zero admits none.
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: set count or percent, not both
                  rule: "!has(self.count) || !has(self.percent)"
              isolation:
                default: Cordon
                description: What keeps pods off a node while it is drained and disrupted.
                enum:
                - Cordon
                - Taint
                type: string
              nodeSelectors:
                default: {}
                description: "The nodes to configure. Default: every node."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 256
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there, with these values.
                    type: object
                type: object
              notice:
                description: Time between telling a node's pods and evicting them.
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                type: string
              packages:
                additionalProperties:
                  properties:
                    agentImageOverride:
                      description: "Accepted, and has no effect: packages run without an agent image of their own."
                      type: string
                    builtin:
                      description: "A package that ships with the agent. With neither this nor an image: `script`."
                      enum:
                      - script
                      - sysctl
                      - kernel-modules
                      - kernel-cmdline
                      - files
                      - systemd-unit
                      - os-packages
                      - reboot-required
                      type: string
                    configInterrupts:
                      additionalProperties:
                        properties:
                          services:
                            description: The systemd units that a `service` interrupt restarts, in order.
                            items:
                              maxLength: 255
                              pattern: ^[\w:.@\\][-\w:.@\\]*$
                              type: string
                            maxItems: 64
                            type: array
                          type:
                            description: "`noop` only drains. `restartAllServices` reloads sysctl settings, despite its name."
                            enum:
                            - noop
                            - service
                            - restartAllServices
                            - reboot
                            type: string
                        required:
                        - type
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .services
                          message: a service interrupt needs services
                          rule: self.type != 'service' || (has(self.services) && size(self.services) > 0)
                      description: A configMap key, or a glob, to the interrupt that a change of it needs.
                      maxProperties: 256
                      type: object
                    configMap:
                      additionalProperties:
                        type: string
                      description: Files for the package's configmaps/ folder.
                      maxProperties: 256
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a key is a file name of letters, digits, '-', '_' and '.', and does not start
                          with '..'
                        rule: >-
                          self.all(k, k.matches('^[-._a-zA-Z0-9]{1,253}$') && k != '.' &&
                          !k.startsWith('..'))
                    containerSHA:
                      description: Pulled in place of the tag. Changing only this is not an upgrade.
                      pattern: ^sha256:[0-9a-f]{64}$
                      type: string
                    dependsOn:
                      additionalProperties:
                        maxLength: 128
                        type: string
                      description: Packages of this resource that must be complete first, with their versions.
                      maxProperties: 128
                      type: object
                    env:
                      description: Variables for the package's steps.
                      items:
                        properties:
                          name:
                            description: The variable's name.
                            pattern: ^[ -<>-~]+$
                            type: string
                          value:
                            description: "`$(VAR)` stands for an earlier variable, KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT; `$$` for `$`."
                            type: string
                          valueFrom:
                            description: "In place of a value: one source of it."
                            maxProperties: 1
                            minProperties: 1
                            properties:
                              configMapKeyRef:
                                description: A ConfigMap in the controller's namespace.
                                properties:
                                  key:
                                    description: The key within it.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The object's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9][-a-z0-9.]*$
                                    type: string
                                  optional:
                                    default: false
                                    description: If the object or the key is missing, leave the variable unset and do not fail.
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                description: A fact about the node.
                                properties:
                                  apiVersion:
                                    description: Accepted as in a pod.
                                    pattern: ^(v1)?$
                                    type: string
                                  fieldPath:
                                    description: The node's name, or its address.
                                    enum:
                                    - spec.nodeName
                                    - status.hostIP
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                description: "Refused: steps do not run in a pod."
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: "not supported: steps do not run in a pod"
                                  rule: "false"
                              resourceFieldRef:
                                description: "Refused: steps do not run in a pod."
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: "not supported: steps do not run in a pod"
                                  rule: "false"
                              secretKeyRef:
                                description: A Secret in the controller's namespace.
                                properties:
                                  key:
                                    description: The key within it.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The object's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9][-a-z0-9.]*$
                                    type: string
                                  optional:
                                    default: false
                                    description: If the object or the key is missing, leave the variable unset and do not fail.
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: set value or valueFrom, not both
                          rule: "!has(self.valueFrom) || !has(self.value) || size(self.value) == 0"
                      maxItems: 256
                      type: array
                    gracefulShutdown:
                      description: From SIGTERM to SIGKILL when a step is stopped. Default 30s.
                      maxLength: 32
                      pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    image:
                      description: The image's repository. For a digest, use containerSHA.
                      maxLength: 512
                      pattern: ^([-a-zA-Z0-9.\[\]:]+/)?[a-z0-9][-a-z0-9._/]*(:[-\w.+]+)?$
                      type: string
                    interrupt:
                      description: >-
                        What the host needs after the package is applied. The node is drained before
                        the first stage.
                      properties:
                        services:
                          description: The systemd units that a `service` interrupt restarts, in order.
                          items:
                            maxLength: 255
                            pattern: ^[\w:.@\\][-\w:.@\\]*$
                            type: string
                          maxItems: 64
                          type: array
                        type:
                          description: "`noop` only drains. `restartAllServices` reloads sysctl settings, despite its name."
                          enum:
                          - noop
                          - service
                          - restartAllServices
                          - reboot
                          type: string
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .services
                        message: a service interrupt needs services
                        rule: self.type != 'service' || (has(self.services) && size(self.services) > 0)
                    name:
                      description: If given, the same as the package's key.
                      maxLength: 43
                      type: string
                    resources:
                      description: "Bounds for each step's cgroup: all four or none. Default: no limit."
                      properties:
                        cpuLimit:
                          description: The most CPU time that the step gets.
                          maxLength: 32
                          minimum: 0
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        cpuRequest:
                          description: The step's share of CPU time under contention.
                          maxLength: 32
                          minimum: 0
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        memoryLimit:
                          description: The most memory that the step gets.
                          maxLength: 32
                          minimum: 0
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        memoryRequest:
                          description: Memory that the step keeps when the host runs short.
                          maxLength: 32
                          minimum: 0
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      type: object
                      x-kubernetes-validations:
                      - message: set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit, or none
                        rule: >-
                          has(self.cpuRequest) == has(self.cpuLimit) && has(self.cpuLimit) ==
                          has(self.memoryRequest) && has(self.memoryRequest) == has(self.memoryLimit)
                      - message: cpuLimit is below cpuRequest
                        rule: "!has(self.cpuLimit) || !has(self.cpuRequest) || !quantity(string(self.cpuLimit)).isLessThan(quantity(string(self.cpuRequest)))"
                      - message: memoryLimit is below memoryRequest
                        rule: "!has(self.memoryLimit) || !has(self.memoryRequest) || !quantity(string(self.memoryLimit)).isLessThan(quantity(string(self.memoryRequest)))"
                    stageTimeout:
                      description: The time limit of one attempt at a stage. Default 1h; 0 is unlimited.
                      maxLength: 32
                      pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    uninstall:
                      description: Whether the package can be uninstalled. By default it stays on the host.
                      properties:
                        apply:
                          default: false
                          description: Uninstall it now.
                          type: boolean
                        enabled:
                          default: false
                          description: >-
                            The package is uninstalled when it is removed or downgraded, or its resource is
                            deleted.
                          type: boolean
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .apply
                        message: apply needs enabled
                        rule: self.enabled || !self.apply
                    version:
                      description: A semantic version, which is also the image's tag.
                      maxLength: 128
                      pattern: ^v?[0-9]{1,18}(\.[0-9]{1,18}){0,2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$
                      type: string
                  required:
                  - version
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .builtin
                    message: set image or builtin, not both
                    rule: "!has(self.image) || !has(self.builtin)"
                  - fieldPath: .image
                    message: an inline tag must equal version
                    rule: "!has(self.image) || !self.image.matches(':[^/]*$') || self.image.endsWith(':' + self.version)"
                  - fieldPath: .containerSHA
                    message: containerSHA needs an image
                    rule: has(self.image) || !has(self.containerSHA)
                  - fieldPath: .configInterrupts
                    message: each key must be a configMap key, or a glob that matches one
                    rule: "!has(self.configInterrupts) || (has(self.configMap) && self.configInterrupts.all(k, k in self.configMap || k.contains('*') || k.contains('?')))"
                  - fieldPath: .interrupt
                    message: reboot-required asks for its own reboots, and takes no interrupt
                    rule: "!has(self.builtin) || self.builtin != 'reboot-required' || !(has(self.interrupt) || has(self.configInterrupts))"
                default: {}
                description: The packages, by name. With none, the resource completes at once.
                maxProperties: 128
                type: object
                x-kubernetes-validations:
                - message: >-
                    a package's key is lower-case letters, digits and '-', starts with a letter,
                    and has at most 43 characters
                  rule: self.all(k, k.matches('^[a-z][-a-z0-9]{0,42}$'))
                - message: a package's name must equal its key
                  rule: self.all(k, !has(self[k].name) || size(self[k].name) == 0 || self[k].name == k)
                - message: dependsOn must name packages of this resource, at their exact versions
                  rule: >-
                    self.all(k, !has(self[k].dependsOn) || self[k].dependsOn.all(d, d in self &&
                    self[d].version == self[k].dependsOn[d]))
              podNonInterruptLabels:
                default: {}
                description: "Running or Pending pods that match are never evicted; the node waits. Default: no pod."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 256
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there, with these values.
                    type: object
                type: object
              priority:
                default: 200
                description: Lower runs first on each node; ties go by name.
                maximum: 2147483647
                minimum: 1
                type: integer
              quarantine:
                description: Keep workloads off faulty nodes.
                properties:
                  limit:
                    default: {}
                    description: Past this many nodes, no more are quarantined. Default 20%.
                    properties:
                      count:
                        description: A number of nodes. Zero admits none.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      percent:
                        description: A share of the nodes, rounded down, and at least 1. Zero admits none.
                        maximum: 100
                        minimum: 0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: set count or percent, not both
                      rule: "!has(self.count) || !has(self.percent)"
                  rules:
                    description: Each names one fault, and what to do about it.
                    items:
                      properties:
                        cordon:
                          default: false
                          description: Cordon the node while the fault lasts.
                          type: boolean
                        for:
                          description: How long the fault must last before the node is marked. Default 0.
                          maxLength: 32
                          pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                          type: string
                        interrupt:
                          description: "The remedy: drain the node and do this, once."
                          properties:
                            services:
                              description: The systemd units that a `service` interrupt restarts, in order.
                              items:
                                maxLength: 255
                                pattern: ^[\w:.@\\][-\w:.@\\]*$
                                type: string
                              maxItems: 64
                              type: array
                            type:
                              description: "`noop` only drains. `restartAllServices` reloads sysctl settings, despite its name."
                              enum:
                              - noop
                              - service
                              - restartAllServices
                              - reboot
                              type: string
                          required:
                          - type
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .services
                            message: a service interrupt needs services
                            rule: self.type != 'service' || (has(self.services) && size(self.services) > 0)
                        name:
                          description: Names the rule in status and Events.
                          maxLength: 63
                          pattern: ^[a-z0-9][-a-z0-9]*$
                          type: string
                        nodeCondition:
                          description: "The fault: the Node has this condition."
                          properties:
                            status:
                              description: The status that means a fault.
                              enum:
                              - "True"
                              - "False"
                              - Unknown
                              type: string
                            type:
                              description: The condition's type, such as `KernelDeadlock`.
                              type: string
                          required:
                          - status
                          - type
                          type: object
                        package:
                          description: "The fault: this package's checks fail."
                          maxLength: 43
                          type: string
                        taints:
                          default: []
                          description: Taints for the node while the fault lasts.
                          items:
                            properties:
                              effect:
                                description: What it does to pods that do not tolerate it.
                                enum:
                                - NoSchedule
                                - PreferNoSchedule
                                - NoExecute
                                type: string
                              key:
                                description: The taint's key.
                                maxLength: 317
                                pattern: >-
                                  ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              value:
                                description: "The taint's value. Default: none."
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                type: string
                            required:
                            - effect
                            - key
                            type: object
                          maxItems: 16
                          type: array
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: "set one trigger: nodeCondition or package"
                        rule: has(self.nodeCondition) != has(self.__package__)
                      - message: a rule needs cordon or taints
                        rule: self.cordon || size(self.taints) > 0
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                required:
                - rules
                type: object
              runtimeRequired:
                default: false
                description: A node keeps the runtime-required taint until this resource is complete on it.
                type: boolean
              runtimeRequiredCordonAfter:
                default: false
                description: "The hand-off: the write that removes the taint also cordons the node, and someone else uncordons it."
                type: boolean
              sequencing:
                default: node
                description: >-
                  With `all`, no node starts a later resource until every node has finished this
                  one.
                enum:
                - node
                - all
                type: string
              serial:
                default: false
                description: One package at a time on a node. Otherwise independent packages run in parallel.
                type: boolean
              soak:
                description: >-
                  A finished node keeps its slot this long, and must stay Ready and pass its
                  checks.
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$
                type: string
              validateAfterInterrupt:
                default: false
                description: >-
                  Hand the node off after each disruption. It keeps its slot until someone else
                  uncordons it.
                type: boolean
              windows:
                default: []
                description: "Disruptions start only inside one of these. Default: always."
                items:
                  properties:
                    days:
                      default: []
                      description: "The days on which the window opens: `Mon` or `Monday`, and so on. Default: every day."
                      items:
                        pattern: >-
                          ^(Mon(day)?|Tue(sday)?|Wed(nesday)?|Thu(rsday)?|Fri(day)?|Sat(urday)?|Sun(day)?)$
                        type: string
                      maxItems: 7
                      type: array
                    end:
                      description: "`HH:MM`. If it is not after the start, the window closes on the next day."
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    start:
                      description: "`HH:MM`."
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: An IANA name. Default UTC.
                      maxLength: 64
                      pattern: ^[A-Za-z][-+_/A-Za-z0-9]*$
                      type: string
                  required:
                  - end
                  - start
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .timeZone
                    message: timeZone must be an IANA name, such as Europe/Berlin
                    rule: "!has(self.timeZone) || (self.timeZone != 'Local' && timestamp('2024-01-01T00:00:00Z').getHours(self.timeZone) >= 0)"
                maxItems: 64
                type: array
            type: object
            x-kubernetes-validations:
            - fieldPath: .deploymentPolicy
              message: set deploymentPolicy or interruptionBudget, not both
              rule: "!has(self.deploymentPolicy) || size(self.deploymentPolicy) == 0 || !has(self.interruptionBudget) || !(has(self.interruptionBudget.count) || has(self.interruptionBudget.percent))"
            - fieldPath: .quarantine.rules
              message: >-
                a rule's package must be one of this resource's, and needs drift to run its
                checks
              rule: "!has(self.quarantine) || self.quarantine.rules.all(r, !has(r.__package__) || (has(self.drift) && r.__package__ in self.packages))"
          status:
            properties:
              compartmentStatuses:
                additionalProperties:
                  properties:
                    batchState:
                      description: "With a strategy: how its batches have gone."
                      properties:
                        completedNodes:
                          description: Nodes that succeeded in batches that have ended.
                          minimum: 0
                          type: integer
                        consecutiveFailures:
                          description: Failed batches in a row.
                          minimum: 0
                          type: integer
                        currentBatch:
                          description: Counted from 1.
                          minimum: 0
                          type: integer
                        failedNodes:
                          description: Nodes that failed in batches that have ended.
                          minimum: 0
                          type: integer
                        lastBatchFailed:
                          description: That batch missed the threshold.
                          type: boolean
                        lastBatchSize:
                          description: Nodes in the last batch that ended.
                          minimum: 0
                          type: integer
                        shouldStop:
                          description: Failed batches have stopped the compartment.
                          type: boolean
                      required:
                      - completedNodes
                      - consecutiveFailures
                      - currentBatch
                      - failedNodes
                      - lastBatchFailed
                      - lastBatchSize
                      - shouldStop
                      type: object
                    ceiling:
                      description: Nodes that its budget admits at once.
                      minimum: 0
                      type: integer
                    completed:
                      description: Nodes that are complete.
                      minimum: 0
                      type: integer
                    inProgress:
                      description: Nodes at work.
                      minimum: 0
                      type: integer
                    matched:
                      description: Nodes in the compartment.
                      minimum: 0
                      type: integer
                    progressPercent:
                      description: Complete nodes, in percent.
                      minimum: 0
                      type: integer
                  required:
                  - ceiling
                  - completed
                  - inProgress
                  - matched
                  - progressPercent
                  type: object
                description: "With a DeploymentPolicy: each compartment's progress, by name."
                type: object
              completeNodes:
                default: ""
                description: Complete and selected nodes, as `3/5`.
                type: string
              conditions:
                description: "`Ready` is always there; the others only while they are true."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nextWindow:
                description: When the next window opens, while all are closed.
                type: string
              nodeDetails:
                description: "What unfinished nodes wait for, or why they failed: at most 20, the worst first."
                items:
                  properties:
                    message:
                      description: The cause in full, with a failure's last lines.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    since:
                      description: When the status or the reason last changed.
                      type: string
                    status:
                      description: This resource's status on the node.
                      enum:
                      - complete
                      - disabled
                      - paused
                      - waiting
                      - unknown
                      - blocked
                      - in_progress
                      - erroring
                      type: string
                  required:
                  - message
                  - node
                  - reason
                  - since
                  - status
                  type: object
                type: array
              nodeStatus:
                additionalProperties:
                  enum:
                  - complete
                  - disabled
                  - paused
                  - waiting
                  - unknown
                  - blocked
                  - in_progress
                  - erroring
                  type: string
                description: At most 100 nodes, unfinished ones first.
                type: object
              nodesInProgress:
                default: 0
                description: How many nodes are at work.
                minimum: 0
                type: integer
              observedGeneration:
                default: 0
                description: The generation that this status is about.
                format: int64
                type: integer
              packageList:
                default: ""
                description: Each package, as `name:version`.
                type: string
              rollout:
                description: >-
                  How the present revision has fared on serving nodes. A new installation goes on
                  from this.
                properties:
                  failedChecks:
                    default: 0
                    description: Nodes that have failed their health check or soak.
                    minimum: 0
                    type: integer
                  failedSteps:
                    default: 0
                    description: Nodes on which a step has failed for good.
                    minimum: 0
                    type: integer
                  passed:
                    default: 0
                    description: Nodes that have passed their health check.
                    minimum: 0
                    type: integer
                  removing:
                    description: It is the uninstall that is being rolled out.
                    type: boolean
                  reset:
                    description: The last request to resume or reset it.
                    type: string
                  revision:
                    default: ""
                    description: The name of its ControllerRevision.
                    type: string
                  stopped:
                    description: Why no further node starts.
                    type: string
                  vanished:
                    default: 0
                    description: Nodes that fell silent under the change, and were then deleted.
                    minimum: 0
                    type: integer
                type: object
              status:
                default: unknown
                description: >-
                  The worst status of any node, unless the resource is disabled, paused or
                  blocked as a whole.
                enum:
                - complete
                - disabled
                - paused
                - waiting
                - unknown
                - blocked
                - in_progress
                - erroring
                type: string
            type: object
        required:
        - spec
        title: NodeWright
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: deploymentpolicies.skyhook.nvidia.com
spec:
  group: skyhook.nvidia.com
  names:
    kind: DeploymentPolicy
    plural: deploymentpolicies
    singular: deploymentpolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How a rollout moves through a fleet.
        properties:
          spec:
            description: Splits a fleet into compartments, each with its own budget and batches.
            properties:
              compartments:
                default: []
                description: >-
                  A node in several takes fixed before linear before exponential, then the lower
                  ceiling, then the name.
                items:
                  properties:
                    budget:
                      description: How many of these nodes may work at once. It also caps each batch.
                      minProperties: 1
                      properties:
                        count:
                          description: A number of nodes. Zero admits none.
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        percent:
                          description: A share of the nodes, rounded down, and at least 1. Zero admits none.
                          maximum: 100
                          minimum: 0
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: set count or percent, not both
                        rule: "!has(self.count) || !has(self.percent)"
                    name:
                      description: Names the compartment in status and metrics.
                      maxLength: 63
                      minLength: 1
                      type: string
                    selector:
                      description: The compartment's nodes, among those that the resource selects.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                pattern: >-
                                  ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: How the label relates to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .values
                              message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 256
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must all be there, with these values.
                          type: object
                      type: object
                    strategy:
                      description: Without one, nodes go as the budget allows, in no batches.
                      maxProperties: 1
                      properties:
                        exponential:
                          description: >-
                            A batch is multiplied by `growthFactor` after success, and divided by it after
                            failure.
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch that must succeed.
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: "Failed batches in a row that stop the compartment. Default: it never stops."
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            growthFactor:
                              description: Default 2.
                              maximum: 2147483647
                              minimum: 2
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: >-
                                The progress, in percent, from which failures no longer shrink batches or stop
                                the compartment.
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        fixed:
                          description: Every batch has the first one's size.
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch that must succeed.
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: "Failed batches in a row that stop the compartment. Default: it never stops."
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: >-
                                The progress, in percent, from which failures no longer shrink batches or stop
                                the compartment.
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        linear:
                          description: A batch grows by `delta` after success, and shrinks by it after failure.
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch that must succeed.
                              maximum: 100
                              minimum: 1
                              type: integer
                            delta:
                              description: Default 1.
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: "Failed batches in a row that stop the compartment. Default: it never stops."
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: >-
                                The progress, in percent, from which failures no longer shrink batches or stop
                                the compartment.
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                      type: object
                  required:
                  - budget
                  - name
                  - selector
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .name
                    message: __default__ is reserved
                    rule: self.name != '__default__'
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              default:
                description: For nodes in no compartment.
                properties:
                  budget:
                    description: How many of these nodes may work at once. It also caps each batch.
                    minProperties: 1
                    properties:
                      count:
                        description: A number of nodes. Zero admits none.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      percent:
                        description: A share of the nodes, rounded down, and at least 1. Zero admits none.
                        maximum: 100
                        minimum: 0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: set count or percent, not both
                      rule: "!has(self.count) || !has(self.percent)"
                  strategy:
                    description: Without one, nodes go as the budget allows, in no batches.
                    maxProperties: 1
                    properties:
                      exponential:
                        description: >-
                          A batch is multiplied by `growthFactor` after success, and divided by it after
                          failure.
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch that must succeed.
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: "Failed batches in a row that stop the compartment. Default: it never stops."
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          growthFactor:
                            description: Default 2.
                            maximum: 2147483647
                            minimum: 2
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: >-
                              The progress, in percent, from which failures no longer shrink batches or stop
                              the compartment.
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      fixed:
                        description: Every batch has the first one's size.
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch that must succeed.
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: "Failed batches in a row that stop the compartment. Default: it never stops."
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: >-
                              The progress, in percent, from which failures no longer shrink batches or stop
                              the compartment.
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      linear:
                        description: A batch grows by `delta` after success, and shrinks by it after failure.
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch that must succeed.
                            maximum: 100
                            minimum: 1
                            type: integer
                          delta:
                            description: Default 1.
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: "Failed batches in a row that stop the compartment. Default: it never stops."
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: >-
                              The progress, in percent, from which failures no longer shrink batches or stop
                              the compartment.
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                    type: object
                required:
                - budget
                type: object
              resetBatchStateOnCompletion:
                description: >-
                  Start again from the first batch after completion or a new revision. Default
                  true.
                type: boolean
            required:
            - default
            type: object
        required:
        - spec
        title: DeploymentPolicy
        type: object
    served: true
    storage: true
