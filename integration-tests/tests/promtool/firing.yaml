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
