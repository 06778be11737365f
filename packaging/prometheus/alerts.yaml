# Example alerts for Weir. The thresholds are starting points. WeirDown expects a scrape job called "weir".
groups:
  - name: weir-broker
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # In a cluster, only the leader has this series. WeirDiskLow covers the other nodes.
      - alert: WeirDiskFull
        expr: weir_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses publishes, because its disk is full or failing."

      # Keep the threshold well above limits.disk_reserve, which is 128 MiB by default.
      - alert: WeirDiskLow
        expr: weir_disk_available_bytes < 512 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} has only {{ $value | humanize1024 }}B free."

      - alert: WeirMemoryShort
        expr: weir_memory_used_bytes / weir_memory_budget_bytes > 0.65
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near its memory budget, and may be slowing publishers."

      - alert: WeirDiskFilling
        expr: predict_linear(weir_disk_available_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this rate, the disk of {{ $labels.instance }} is full within four hours."

      - alert: WeirSlowSyncs
        expr: histogram_quantile(0.99, rate(weir_disk_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: >-
            Syncs on {{ $labels.instance }} take up to {{ $value | humanizeDuration }}, and confirms wait for them.

      - alert: WeirStorageErrors
        expr: increase(weir_storage_errors_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read a segment or write a checkpoint. Its log names the file."

      - alert: WeirPublishesRefused
        expr: rate(weir_publishes_refused_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing publishes: {{ $labels.reason }}."

      - alert: WeirReloadFailed
        expr: weir_config_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration, and would not start with it."

      - alert: WeirTokenKeysFailed
        expr: weir_token_keys_failed == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read the keys for tokens, so it would refuse a token with a new key."

      - alert: WeirSeriesOmitted
        expr: weir_metrics_omitted > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $value }} {{ $labels.kind }}s have no series. Raise metrics.max_{{ $labels.kind }}s."

  # A single node has none of these series, so these alerts never fire for it.
  - name: weir-cluster
    rules:
      - alert: WeirNoLeader
        expr: weir_cluster_has_leader == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} sees no leader with a quorum, and serves no clients."

      # The leader reports a lag for every node, but a silence only for those that have answered it at least once.
      - alert: WeirNodeSilent
        expr: weir_cluster_replication_lag_entries unless weir_cluster_member_silence_seconds < 30
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.node }} does not answer the leader, {{ $labels.instance }}."

      - alert: WeirNodeDamaged
        expr: weir_cluster_damaged == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read all of its data, and needs a new replica from the other nodes."

      # Every node reports the result for every replica.
      - alert: WeirReplicaDiffers
        expr: max without (instance) (weir_cluster_replica_differs) == 1
        labels: { severity: critical }
        annotations:
          summary: "The replica of node {{ $labels.node }} differs from the others."

      # The wait lets a new file be rolled out.
      - alert: WeirFileDiffers
        expr: max without (instance) (weir_cluster_file_differs) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The configuration file of node {{ $labels.node }} differs from the cluster's."

  # `weir status` says what to do about each finding.
  - name: weir-findings
    rules:
      - alert: WeirFindingCritical
        expr: weir_finding_messages{severity="critical"}
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $labels.kind }} in {{ $labels.vhost }}: {{ $labels.queue }} {{ $labels.group }} {{ $labels.client }}

      - alert: WeirFindingWarning
        expr: weir_finding_messages{severity="warning"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.kind }} in {{ $labels.vhost }}: {{ $labels.queue }} {{ $labels.group }} {{ $labels.client }}

  - name: weir-queues
    rules:
      - alert: WeirGroupBehind
        expr: weir_group_oldest_age_seconds > 600 unless weir_group_paused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            A message in {{ $labels.queue }} has waited {{ $value | humanizeDuration }} for {{ $labels.group }}.

      - alert: WeirGroupUnattended
        expr: weir_group_lag_messages > 0 and weir_group_members == 0 unless weir_group_paused == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has no members, and {{ $value }} messages waiting in {{ $labels.queue }}."

      - alert: WeirManyRedeliveries
        expr: rate(weir_group_redeliveries_total[5m]) / rate(weir_group_deliveries_total[5m]) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of deliveries from {{ $labels.queue }} to {{ $labels.group }} are repeats.

      - alert: WeirDeadLetters
        expr: weir_queue_messages{queue=~".+\\.dlq"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} holds {{ $value }} dead letters."

      - alert: WeirMessagesDropped
        expr: increase(weir_queue_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} dropped messages that were not settled."
