rule_files: [../../../../deploy/alerts.yaml]
evaluation_interval: 10m
tests:
  - name: a drain is stuck, and a window is not
    interval: 5m
    input_series:
      - {series: 'osupgrade_waiting_since_timestamp_seconds{instance="a",reason="drain"}', values: 0x30}
      - {series: 'osupgrade_waiting_info{instance="a",reason="drain",detail="pod default/db"}', values: 1x30}
      - {series: 'osupgrade_waiting_since_timestamp_seconds{instance="b",reason="window"}', values: 0x30}
      - {series: 'osupgrade_waiting_info{instance="b",reason="window",detail="the next window"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 50m, alertname: OSUpgradeStuck}
      - eval_time: 2h
        alertname: OSUpgradeStuck
        exp_alerts:
          - exp_labels: {instance: a, reason: drain, detail: pod default/db, severity: warning}
            exp_annotations:
              summary: a has waited 2h 0m 0s for pod default/db
              description: Run `osupgrade status` on the node.

  - name: a node rolls back
    interval: 5m
    input_series:
      - {series: 'osupgrade_state{instance="a",state="rolled-back"}', values: 0x3 1x3}
    alert_rule_test:
      - {eval_time: 10m, alertname: OSUpgradeRolledBack}
      - eval_time: 30m
        alertname: OSUpgradeRolledBack
        exp_alerts:
          - exp_labels: {instance: a, state: rolled-back, severity: warning}
            exp_annotations:
              summary: a gave up its new system and runs the old one
              description: Run `osupgrade history` on the node to see why.

  # No scrape need fall into the few seconds between staging and the reboot.
  - name: one node never comes back, and one is switched off after its upgrade
    interval: 5m
    input_series:
      - {series: 'osupgrade_state{instance="a",state="staging"}', values: 0 1 stale}
      - {series: 'osupgrade_state{instance="a",state="idle"}', values: 1 0 stale}
      - {series: 'osupgrade_state{instance="b",state="rebooting"}', values: 1 0 stale}
      - {series: 'osupgrade_state{instance="b",state="idle"}', values: 0 1 stale}
    alert_rule_test:
      - {eval_time: 20m, alertname: OSUpgradeNodeLost}
      - eval_time: 1h
        alertname: OSUpgradeNodeLost
        exp_alerts:
          - exp_labels: {instance: a, state: staging, severity: critical}
            exp_annotations:
              summary: a went silent during an upgrade
              description: It may hold its group's turn. Look at its console.
