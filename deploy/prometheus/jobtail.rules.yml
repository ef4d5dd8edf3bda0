# max_over_time carries an alert across a restart of jobtail, so that it is not sent twice.
groups:
  - name: jobtail-jobs
    rules:
      - alert: JobCancelled
        expr: |
          time() - max by (cluster, job_id, user, state, exit_code) (
            max_over_time(jobtail_job_end_recorded_timestamp_seconds{state="CANCELLED"}[15m])
          ) < 900
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} was cancelled, exit {{ $labels.exit_code }}"
          runbook_url: docs/alerts.md#jobcancelled

      # bottomk makes one alert of an array whose tasks end in several ways.
      - alert: JobFailed
        expr: |
          time() - bottomk by (cluster, job_id) (1, max by (cluster, job_id, user, state, exit_code) (
            max_over_time(jobtail_job_end_recorded_timestamp_seconds{
              state=~"FAILED|TIMEOUT|OUT_OF_MEMORY|NODE_FAIL|BOOT_FAIL|DEADLINE"
            }[15m])
          )) < 900
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} ended {{ $labels.state }}, exit {{ $labels.exit_code }}"
          runbook_url: docs/alerts.md#jobfailed

      - alert: JobStalled
        expr: |
          bottomk by (cluster, job_id) (1, min by (cluster, job_id, user, reason) (
            min_over_time(jobtail_job_stalled_since_timestamp_seconds[5m])
          ))
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} is stalled: {{ $labels.reason }}"
          runbook_url: docs/alerts.md#jobstalled

      - alert: JobFailureSpike
        expr: |
          sum by (cluster) (
            increase(jobtail_job_ends_total{state=~"FAILED|OUT_OF_MEMORY|NODE_FAIL|BOOT_FAIL"}[15m])
          ) >= 20
          and
          sum by (cluster) (
            increase(jobtail_job_ends_total{state=~"FAILED|OUT_OF_MEMORY|NODE_FAIL|BOOT_FAIL"}[15m])
          ) > 0.5 * sum by (cluster) (increase(jobtail_job_ends_total[15m]))
        labels: {severity: critical}
        annotations:
          summary: "Over half of the jobs ending on {{ $labels.cluster }} are failing"
          runbook_url: docs/alerts.md#jobfailurespike

  - name: jobtail-managers
    rules:
      - alert: ManagerStalled
        expr: |
          min by (cluster, project, owner, host, port, reason) (
            min_over_time(jobtail_manager_stalled_since_timestamp_seconds[5m])
          )
        labels:
          severity: '{{ if eq $labels.reason "no_completions" }}info{{ else }}warning{{ end }}'
        annotations:
          summary: "Manager {{ $labels.project }} of {{ $labels.owner }} is stalled: {{ $labels.reason }}"
          runbook_url: docs/alerts.md#managerstalled

      - alert: ManagerSilent
        expr: |
          min by (cluster, project, owner, host, port) (
            min_over_time(jobtail_manager_silent_since_timestamp_seconds[5m])
          )
        labels: {severity: warning}
        annotations:
          summary: "Manager {{ $labels.project }} of {{ $labels.owner }} has gone silent with tasks left"
          runbook_url: docs/alerts.md#managersilent

      # Workers end with their batch jobs all the time, so only the loss of half the pool is news.
      - alert: WorkersLost
        expr: |
          max by (cluster, project, owner, host, port) (
            increase(jobtail_manager_worker_events_total{event="lost"}[5m])
          ) >= clamp_min(0.5 * max by (cluster, project, owner, host, port) (
            max_over_time(jobtail_manager_workers{state="connected"}[5m])
          ), 2)
          and
          sum by (cluster, project, owner, host, port) (jobtail_manager_tasks{state=~"waiting|on_workers"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Manager {{ $labels.project }} of {{ $labels.owner }} lost half its workers in 5 minutes"
          runbook_url: docs/alerts.md#workerslost

  - name: jobtail-itself
    rules:
      - alert: SourceDown
        expr: max by (cluster, source) (jobtail_source_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "jobtail cannot read source {{ $labels.source }}"
          runbook_url: docs/alerts.md#sourcedown

      # Either its polls have stopped finishing, or its captures grew in the last day and have stopped.
      - alert: SourceStale
        expr: |
          max by (cluster, source) (
            (
              time() - jobtail_source_last_success_timestamp_seconds
                > clamp_min(5 * jobtail_source_interval_seconds, 600)
              or
              (3600 < time() - jobtail_source_last_data_timestamp_seconds < 86400 and jobtail_source_files)
            )
            and jobtail_source_up == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} has stopped giving new snapshots"
          runbook_url: docs/alerts.md#sourcestale

      - alert: StoreUnwritable
        expr: jobtail_store_writable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "jobtail on {{ $labels.instance }} cannot write its store, and has paused"
          runbook_url: docs/alerts.md#storeunwritable

      - alert: JobtailDown
        expr: up{job="jobtail"} == 0 or absent(up{job="jobtail"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape jobtail"
          runbook_url: docs/alerts.md#jobtaildown
