# Prometheus rules for the agent's metrics. For prometheus-operator, put
# `groups` under the `spec` of a PrometheusRule.
groups:
  - name: osupgrade
    rules:
      - alert: OSUpgradeRolledBack
        expr: osupgrade_state{state="rolled-back"} == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} gave up its new system and runs the old one"
          description: Run `osupgrade history` on the node to see why.

      # These waits are meant to take long.
      - alert: OSUpgradeStuck
        expr: |
          (time() - osupgrade_waiting_since_timestamp_seconds{reason!~"age|window|lock|group|canary|soak|paused"} > 3600)
            * ignoring (detail) group_left (detail) osupgrade_waiting_info
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has waited {{ $value | humanizeDuration }} for {{ $labels.detail }}"
          description: Run `osupgrade status` on the node.

      # Longer than a weekly window can explain.
      - alert: OSUpgradeOverdue
        expr: time() - osupgrade_pending_since_timestamp_seconds > 8 * 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has been due a reboot for {{ $value | humanizeDuration }}"
          description: Run `osupgrade status` on the node, or `osupgrade fleet status`.

      # A node that does not come back has no metrics to speak for it.
      - alert: OSUpgradeNodeLost
        expr: |
          last_over_time(osupgrade_state{state=~"staging|waiting|draining|rebooting|confirming"}[6h]) == 1
            unless ignoring (state) osupgrade_state{state="idle"}
        for: 30m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} went silent during an upgrade"
          description: It may hold its group's turn. Look at its console.

      - alert: OSUpgradeFault
        expr: osupgrade_faults > 0 or osupgrade_config_valid == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} may not be able to upgrade or fall back"
          description: Run `osupgrade doctor` on the node.
