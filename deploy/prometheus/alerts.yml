# The labels `namespace` and `job` identify a fleet, so one Prometheus server can monitor several fleets.
groups:
  - name: blockx
    rules:
      - alert: BlockXSchedulerDown
        expr: |
          group by (namespace, job) (last_over_time(blockx_workers[1d]))
            unless group by (namespace, job) (blockx_workers)
          or absent_over_time(blockx_workers[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The scheduler cannot be scraped.
      - alert: BlockXQueueDown
        expr: min by (namespace, job) (blockx_queue_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The scheduler cannot reach RabbitMQ.
      # A scrape can miss short tasks in the running state, so a decrease of the backlog also counts as progress.
      - alert: BlockXLaneUnserved
        expr: |
          sum by (namespace, job, lane) (blockx_backlog) > 0
          unless sum by (namespace, job, lane) (max_over_time(blockx_unfinished_tasks{state="running"}[2m])) > 0
          unless sum by (namespace, job, lane) (resets(blockx_backlog[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is running tasks from the {{ $labels.lane }} lane.
      - alert: BlockXTasksFailing
        expr: |
          sum by (namespace, job, failure_code) (
            increase(blockx_tasks_total{outcome="failed", failure_code!~"ABORTED|CANCELLED|SUPERSEDED"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Tasks failed with {{ $labels.failure_code }}.
      - alert: BlockXRetrying
        expr: |
          sum by (namespace, job, ending) (rate(blockx_attempts_total{ending=~"fault|outage|lost lease"}[5m]))
          > on (namespace, job) group_left 0.1 * sum by (namespace, job) (rate(blockx_attempts_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 10% of attempts end in "{{ $labels.ending }}".
      - alert: BlockXBackupStale
        expr: time() - max by (namespace, job) (blockx_backup_timestamp_seconds) > 600
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The ledger has not been backed up for ten minutes.
