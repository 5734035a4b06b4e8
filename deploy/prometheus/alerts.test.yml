# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: one of two schedulers stops
    interval: 1m
    input_series:
      - {series: 'blockx_workers{job="a"}', values: 0x5 stale}
      - {series: 'blockx_workers{job="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: BlockXSchedulerDown, eval_time: 7m}
      - alertname: BlockXSchedulerDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations: {summary: The scheduler cannot be scraped.}

  - name: no scheduler was ever scraped
    interval: 1m
    alert_rule_test:
      - alertname: BlockXSchedulerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The scheduler cannot be scraped.}

  - name: a broker outage fires an alert, and a restart does not
    interval: 1m
    input_series:
      - {series: 'blockx_queue_up{job="a"}', values: 1 0 1 1 0x5}
    alert_rule_test:
      - {alertname: BlockXQueueDown, eval_time: 1m}
      - alertname: BlockXQueueDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations: {summary: The scheduler cannot reach RabbitMQ.}

  - name: only a lane with work that is neither running nor draining is unserved
    interval: 1m
    input_series:
      - {series: 'blockx_backlog{job="a", lane="block"}', values: 1+1x10}
      - {series: 'blockx_unfinished_tasks{job="a", lane="block", state="running"}', values: 0x10}
      - {series: 'blockx_backlog{job="a", lane="bundle"}', values: 50x10}
      - {series: 'blockx_unfinished_tasks{job="a", lane="bundle", state="running"}', values: 2x10}
      - {series: 'blockx_backlog{job="b", lane="block"}', values: 100-5x10}
      - {series: 'blockx_backlog{job="b", lane="bundle"}', values: 0x10}
    alert_rule_test:
      - {alertname: BlockXLaneUnserved, eval_time: 4m}
      - alertname: BlockXLaneUnserved
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: a, lane: block, severity: critical}
            exp_annotations: {summary: No worker is running tasks from the block lane.}

  - name: a failure fires an alert for ten minutes, and a cancellation does not
    interval: 1m
    input_series:
      - {series: 'blockx_tasks_total{job="a", outcome="failed", failure_code="CALL_FAILED"}', values: 0 0 1x20}
      - {series: 'blockx_tasks_total{job="a", outcome="failed", failure_code="CANCELLED"}', values: 0+9x20}
    alert_rule_test:
      - alertname: BlockXTasksFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: a, failure_code: CALL_FAILED, severity: warning}
            exp_annotations: {summary: Tasks failed with CALL_FAILED.}
      - {alertname: BlockXTasksFailing, eval_time: 15m}

  - name: frequent outages fire an alert, and rare faults and scaling down do not
    interval: 1m
    input_series:
      - {series: 'blockx_attempts_total{job="a", ending="committed"}', values: 0+50x20}
      - {series: 'blockx_attempts_total{job="a", ending="outage"}', values: 0+30x20}
      - {series: 'blockx_attempts_total{job="a", ending="fault"}', values: 0+1x20}
      - {series: 'blockx_attempts_total{job="a", ending="handed back"}', values: 0+30x20}
    alert_rule_test:
      - {alertname: BlockXRetrying, eval_time: 5m}
      - alertname: BlockXRetrying
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: a, ending: outage, severity: warning}
            exp_annotations: {summary: More than 10% of attempts end in "outage".}

  - name: backups stop
    interval: 1m
    input_series:
      - {series: 'blockx_backup_timestamp_seconds{job="a"}', values: 0+60x10 600x20}
    alert_rule_test:
      - {alertname: BlockXBackupStale, eval_time: 19m}
      - alertname: BlockXBackupStale
        eval_time: 24m
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations: {summary: The ledger has not been backed up for ten minutes.}
