groups:
  - name: nodewright
    rules:
      - alert: NodeWrightNoLeader
        expr: absent(nodewright_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, or none is scraped. Without one, new nodes keep their taint.
          description: Read the controller's log.
      - alert: NodeWrightNodesErroring
        expr: max by (nodewright_name) (nodewright_node_status_count{status="erroring"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nodewright_name }} fails on {{ $value }} nodes."
          description: Run `kubectl nodewright status {{ $labels.nodewright_name }}`.
      - alert: NodeWrightNodesBlocked
        expr: |-
          sum by (nodewright_name) (max by (nodewright_name, status) (nodewright_node_status_count{status=~"blocked|unknown"}))
            - max by (nodewright_name) (nodewright_ignored_nodes) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nodewright_name }} cannot go on with {{ $value }} nodes."
          description: Run `kubectl nodewright status {{ $labels.nodewright_name }}`.
      - alert: NodeWrightRolloutStopped
        expr: max by (nodewright_name, compartment_name) (nodewright_rollout_should_stop) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Failed nodes have stopped compartment {{ $labels.compartment_name }} of {{ $labels.nodewright_name }}.
          description: Run `kubectl nodewright status {{ $labels.nodewright_name }}`.
      - alert: NodeWrightGatedTooLong
        expr: max(nodewright_gated_oldest_seconds) > 30 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node has had the runtime-required taint for {{ $value | humanizeDuration }}.
          description: Run `kubectl nodewright status`, then `kubectl nodewright why NODE`.
      - alert: NodeWrightHandedOffTooLong
        expr: max(nodewright_handed_off_oldest_seconds) > 60 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node has waited {{ $value | humanizeDuration }} for someone to uncordon it.
          description: Check the validator that follows the hand-off.
      - alert: NodeWrightDisruptedTooLong
        expr: max(nodewright_disrupted_oldest_seconds) > 4 * 60 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node has been isolated for {{ $value | humanizeDuration }}.
          description: Run `kubectl nodewright status`, then `kubectl nodewright why NODE`.
      - alert: NodeWrightAgentsDown
        expr: max by (state) (nodewright_agents{state!="live"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agents of {{ $value }} nodes are {{ $labels.state }}.
          description: Check those nodes, and the pods of DaemonSet nodewright-agent.
      - alert: NodeWrightDrifted
        expr: max by (nodewright_name) (nodewright_drifted_nodes) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The checks of {{ $labels.nodewright_name }} no longer pass on {{ $value }} nodes.
          description: Run `kubectl nodewright status {{ $labels.nodewright_name }}`.
      - alert: NodeWrightQuarantined
        expr: max by (nodewright_name) (nodewright_quarantined_nodes) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nodewright_name }} keeps {{ $value }} nodes in quarantine."
          description: Run `kubectl nodewright status {{ $labels.nodewright_name }}`.
      - alert: NodeWrightQuarantineLimitReached
        expr: max by (nodewright_name) (nodewright_quarantine_refused_nodes) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} faulty nodes stay in service, because {{ $labels.nodewright_name }} has reached its limit."
          description: Find out whether the fleet or the detector is at fault.
