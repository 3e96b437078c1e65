# For `promtool test rules`.
rule_files: [../../../../daemonset/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: nodewright_leader, values: 1x300}
      - {series: nodewright_gated_oldest_seconds, values: 0+60x300}
      - {series: nodewright_handed_off_oldest_seconds, values: 0+60x300}
      - {series: nodewright_disrupted_oldest_seconds, values: 0+60x300}
      - {series: 'nodewright_node_status_count{nodewright_name="base", status="blocked"}', values: 2x300}
      - {series: 'nodewright_ignored_nodes{nodewright_name="base"}', values: 2x300}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: []
      - expr: *firing
        eval_time: 36m
        exp_samples:
          - &gated {labels: '{alertname="NodeWrightGatedTooLong"}', value: 1}
      - expr: *firing
        eval_time: 4h
        exp_samples:
          - *gated
          - &handedOff {labels: '{alertname="NodeWrightHandedOffTooLong"}', value: 1}
      - expr: *firing
        eval_time: 4h6m
        exp_samples:
          - *gated
          - *handedOff
          - {labels: '{alertname="NodeWrightDisruptedTooLong"}', value: 1}
