# Made-up histories, and the alerts that are firing at their end.
rule_files: [../../../packaging/prometheus/alerts.yaml]
tests:
  - name: a group is behind or unattended, unless it is paused or has nothing to do
    interval: 1m
    input_series:
      - { series: 'weir_group_oldest_age_seconds{group="stuck"}', values: 0+60x30 }
      - { series: 'weir_group_lag_messages{group="stuck"}', values: 1+0x30 }
      - { series: 'weir_group_members{group="stuck"}', values: 0+0x30 }
      - { series: 'weir_group_paused{group="stuck"}', values: 0+0x30 }
      - { series: 'weir_group_oldest_age_seconds{group="paused"}', values: 0+60x30 }
      - { series: 'weir_group_lag_messages{group="paused"}', values: 1+0x30 }
      - { series: 'weir_group_members{group="paused"}', values: 0+0x30 }
      - { series: 'weir_group_paused{group="paused"}', values: 1+0x30 }
      - { series: 'weir_group_oldest_age_seconds{group="idle"}', values: 0+0x30 }
      - { series: 'weir_group_lag_messages{group="idle"}', values: 0+0x30 }
      - { series: 'weir_group_members{group="idle"}', values: 0+0x30 }
      - { series: 'weir_group_paused{group="idle"}', values: 0+0x30 }
    promql_expr_test:
      - expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="WeirGroupBehind", group="stuck"}', value: 1 }
          - { labels: '{alertname="WeirGroupUnattended", group="stuck"}', value: 1 }

  - name: a finding is noticed if it lasts, even if it holds no messages
    interval: 1m
    input_series:
      - { series: 'weir_finding_messages{severity="critical", client="silent"}', values: _x27 0+0x3 }
      - { series: 'weir_finding_messages{severity="warning", client="forgotten"}', values: 10+10x30 }
      - { series: 'weir_finding_messages{severity="warning", client="brief"}', values: _x27 10+10x3 }
    promql_expr_test:
      - expr: count by (alertname, client) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="WeirFindingCritical", client="silent"}', value: 1 }
          - { labels: '{alertname="WeirFindingWarning", client="forgotten"}', value: 1 }

  - name: one dead letter is noticed, though its queue is new
    interval: 1m
    input_series:
      - { series: 'weir_queue_messages{queue="jobs.dlq"}', values: _x20 1+0x10 }
      - { series: 'weir_queue_messages{queue="mended.dlq"}', values: 1+0x20 0+0x10 }
      - { series: 'weir_queue_messages{queue="jobs"}', values: 5+0x30 }
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="WeirDeadLetters", queue="jobs.dlq"}', value: 1 }

  - name: a node without a leader is noticed, but an election is not
    interval: 30s
    input_series:
      - { series: 'weir_cluster_has_leader{instance="cut-off"}', values: 1+0x10 0+0x9 }
      - { series: 'weir_cluster_has_leader{instance="electing"}', values: 1+0x19 0 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="WeirNoLeader", instance="cut-off"}', value: 1 }

  - name: a silent node is noticed, even if it has never answered this leader
    interval: 1m
    input_series:
      - { series: 'weir_cluster_replication_lag_entries{node="behind"}', values: 500+0x10 }
      - { series: 'weir_cluster_member_silence_seconds{node="behind"}', values: 0.1+0x10 }
      - { series: 'weir_cluster_replication_lag_entries{node="stopped"}', values: 0+0x10 }
      - { series: 'weir_cluster_member_silence_seconds{node="stopped"}', values: 0+60x10 }
      - { series: 'weir_cluster_replication_lag_entries{node="old-leader"}', values: 12+0x10 }
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="WeirNodeSilent", node="stopped"}', value: 1 }
          - { labels: '{alertname="WeirNodeSilent", node="old-leader"}', value: 1 }

  - name: a replica that differs raises one alert, however many nodes report it
    interval: 1m
    input_series:
      - { series: 'weir_cluster_replica_differs{instance="a", node="1"}', values: 0+0x10 }
      - { series: 'weir_cluster_replica_differs{instance="a", node="2"}', values: 1+0x10 }
      - { series: 'weir_cluster_replica_differs{instance="b", node="1"}', values: 0+0x10 }
      - { series: 'weir_cluster_replica_differs{instance="b", node="2"}', values: 1+0x10 }
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="WeirReplicaDiffers", node="2"}', value: 1 }

  - name: a file that differs is reported once a rollout would be over
    interval: 1m
    input_series:
      - { series: 'weir_cluster_file_differs{instance="a", node="1"}', values: 1+0x30 0+0x40 }
      - { series: 'weir_cluster_file_differs{instance="a", node="2"}', values: 1+0x70 }
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="WeirFileDiffers", node="2"}', value: 1 }

  - name: a follower's damaged or nearly full disk is noticed
    interval: 1m
    input_series:
      - { series: 'weir_cluster_damaged{instance="damaged"}', values: 0+0x5 1+0x4 }
      - { series: 'weir_disk_available_bytes{instance="damaged"}', values: 9000000000+0x10 }
      - { series: 'weir_cluster_damaged{instance="full"}', values: 0+0x10 }
      - { series: 'weir_disk_available_bytes{instance="full"}', values: 100000000+0x10 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="WeirNodeDamaged", instance="damaged"}', value: 1 }
          - { labels: '{alertname="WeirDiskLow", instance="full"}', value: 1 }
