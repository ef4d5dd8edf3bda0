# Every alert has an `audience`, owner or operator, and an `incident`. Alertmanager routes on the first and
# groups by the second. An owner's alert also has `user`.
#
# The *_over_time functions carry an alert across a restart of jobtail, so that it is not sent twice.
groups:
  # One group, because the first two rules must be evaluated just before the others.
  - name: jobtail
    rules:
      # The daemons whose scrapes have just failed, or that service discovery has lost.
      - record: jobtail:unscraped
        expr: |
          min_over_time(up{job="jobtail"}[2m]) == 0
          or max_over_time(up{job="jobtail"}[1d]) and on () absent(up{job="jobtail"})

      # Not knowing is no recovery. These are the firing alerts that jobtail cannot check now, and each rule
      # keeps its own firing, with the value 0. They are held a little longer, while jobtail catches up.
      - record: jobtail:unconfirmed_alerts
        expr: |
          0 * group without (alertstate, audience, incident, severity) (
            # The daemon is down.
            (
              ALERTS{alertstate="firing", audience=~"owner|operator", cluster!=""}
              unless on (cluster) (jobtail_events_total and jobtail_events_total offset 2m)
              and on () jobtail:unscraped
            )
            or ALERTS{alertstate="firing", incident="jobtail"}
              and on (instance) jobtail:unscraped

            # A source or a query is down. Jobs' stalls and nodes need no holding: the daemon keeps their series.
            or ALERTS{alertstate="firing", alertname=~"SourceStale|QueryFailing|AccountingDown"}
              and on (cluster, source) jobtail_source_up == 0
            or ALERTS{alertstate="firing", alertname=~"JobFailureSpike|QueueStarved|NodeFlapping|ControllerBehind|AccountingBehind"}
              and on (cluster) (
                min_over_time(jobtail_source_up[2m]) == 0 and on (cluster, source) jobtail_source_query_up
                or max by (cluster) (jobtail_source_up) == 0
              )
            or ALERTS{alertstate="firing", alertname=~"ControllerBehind|AccountingBehind"}
              and on (cluster) (jobtail_source_query_up{query="scheduler"} == 0 unless jobtail_source_query_off)
            or ALERTS{alertstate="firing", alertname="ManagerStalled"}
              and on (cluster) jobtail_source_up == 0
              unless on (cluster, project, owner, host, port) jobtail_manager_info
          )

      # Jobs. Here job_id "(other)" stands for the rest of a user's many like jobs.

      - alert: JobCancelled
        expr: |
          max by (cluster, job_id, user, account, partition, state, exit_code, cause) (
            max_over_time(jobtail_recently_ended_jobs{state="CANCELLED"}[15m])
          )
          and on (cluster, job_id, user, state, exit_code)
          time() - max_over_time(jobtail_job_end_recorded_timestamp_seconds{state="CANCELLED"}[15m]) < 900
        labels: {audience: owner, incident: cancelled, severity: info}
        annotations:
          summary: >-
            {{ if eq $labels.job_id "(other)" }}{{ printf "%.0f" $value }} more jobs of {{ $labels.user }} were cancelled
            {{- else if gt $value 1.0 }}{{ printf "%.0f" $value }} tasks of array {{ $labels.job_id }} of {{ $labels.user }} were cancelled
            {{- else }}Job {{ $labels.job_id }} of {{ $labels.user }} was cancelled, exit {{ $labels.exit_code }}{{ end }}
          description: &why >-
            {{ if match "^[a-z]" $labels.cause }}Cause: {{ reReplaceAll "_" " " $labels.cause }}. {{ end }}Run: jobtail
            {{ if eq $labels.job_id "(other)" }}jobs --failed --user {{ $labels.user }}{{ else }}why {{ $labels.job_id }}{{ end }}
            {{- with printf `jobtail_pages_info and on (instance) jobtail_recent_users{cluster=%q}` $labels.cluster | query }}
            or see {{ . | first | label "url" }}/
            {{- if eq $labels.job_id "(other)" }}jobs?user={{ urlquery $labels.user }}&{{ else }}job/{{ $labels.job_id }}?{{ end -}}
            cluster={{ urlquery $labels.cluster }}{{ end }}
          runbook_url: docs/alerts.md#jobcancelled

      - alert: JobFailed
        expr: |
          max by (cluster, job_id, user, account, partition, state, exit_code, cause) (
            max_over_time(jobtail_recently_ended_jobs{state!~"CANCELLED|PREEMPTED"}[15m])
          )
          and on (cluster, job_id, user, state, exit_code)
          time() - max_over_time(jobtail_job_end_recorded_timestamp_seconds{state!~"CANCELLED|PREEMPTED"}[15m]) < 900
        labels:
          audience: owner
          incident: failed
          # The operator is paged for the node. The owner only has to submit the job again.
          severity: '{{ if eq $labels.cause "node_failure" }}info{{ else }}warning{{ end }}'
        annotations:
          summary: >-
            {{ if eq $labels.job_id "(other)" }}{{ printf "%.0f" $value }} more jobs
            {{- else if gt $value 1.0 }}{{ printf "%.0f" $value }} tasks of array {{ $labels.job_id }}
            {{- else }}Job {{ $labels.job_id }}{{ end }} of {{ $labels.user }} ended {{ $labels.state }},
            {{ if gt $value 1.0 }}the first with {{ end }}exit {{ $labels.exit_code }}
          description: *why
          runbook_url: docs/alerts.md#jobfailed

      - alert: JobStalled
        expr: |
          max by (cluster, job_id, user, account, partition, reason, source) (max_over_time(jobtail_stalled_jobs[5m]))
          or on (cluster, job_id, user, reason) jobtail:unconfirmed_alerts{alertname="JobStalled"}
        labels: {audience: owner, incident: stalled, severity: warning}
        annotations:
          summary: >-
            {{ if eq $labels.job_id "(other)" }}Many jobs of {{ $labels.user }} are
            {{- else }}Job {{ $labels.job_id }} of {{ $labels.user }} is{{ end }} stalled: {{ $labels.reason }}
          description: &why_stalled >-
            Run: jobtail
            {{ if eq $labels.job_id "(other)" }}jobs --stalled --user {{ $labels.user }}{{ else }}why {{ $labels.job_id }}{{ end }}
            {{- with printf `jobtail_pages_info and on (instance) jobtail_recent_users{cluster=%q}` $labels.cluster | query }}
            or see {{ . | first | label "url" }}/
            {{- if eq $labels.job_id "(other)" }}jobs?user={{ urlquery $labels.user }}&{{ else }}job/{{ $labels.job_id }}?{{ end -}}
            cluster={{ urlquery $labels.cluster }}{{ end }}
          runbook_url: docs/alerts.md#jobstalled

      # As a user's other jobs end and start, Slurm gives such a job other reasons for a while. Hence the hour.
      - alert: JobWaitsOnOwnLimit
        expr: |
          group by (cluster, job_id, user, limit) (max_over_time(jobtail_job_waiting_on_own_limit[1h]))
          and on (cluster, job_id, user) max_over_time(jobtail_job_stalled_since_timestamp_seconds[5m])
          or on (cluster, job_id, user, limit) jobtail:unconfirmed_alerts{alertname="JobWaitsOnOwnLimit"}
        labels: {audience: owner, incident: stalled, severity: info}
        annotations:
          summary: >-
            {{ if eq $labels.job_id "(other)" }}Many jobs of {{ $labels.user }} have waited long on their own limits
            {{- else }}Job {{ $labels.job_id }} of {{ $labels.user }} has waited long on the limit {{ $labels.limit }}{{ end }}
          description: *why_stalled
          runbook_url: docs/alerts.md#jobwaitsonownlimit

      # Managers

      - alert: ManagerStalled
        expr: |
          min by (cluster, project, owner, host, port, reason) (
            min_over_time(jobtail_manager_stalled_since_timestamp_seconds[5m])
          )
          or on (cluster, project, owner, host, port, reason) jobtail:unconfirmed_alerts{alertname="ManagerStalled"}
        labels:
          audience: owner
          incident: "manager {{ $labels.project }}"
          user: "{{ $labels.owner }}"
          severity: '{{ if eq $labels.reason "no_completions" }}info{{ else }}warning{{ end }}'
        annotations:
          summary: "Manager {{ $labels.project }} of {{ $labels.owner }} is stalled: {{ $labels.reason }}"
          description: "Run: jobtail managers"
          runbook_url: docs/alerts.md#managerstalled

      - alert: ManagerSilent
        expr: |
          min by (cluster, project, owner, host, port) (
            min_over_time(jobtail_manager_silent_since_timestamp_seconds[5m])
          )
          or on (cluster, project, owner, host, port) jobtail:unconfirmed_alerts{alertname="ManagerSilent"}
        labels: &manager
          audience: owner
          incident: "manager {{ $labels.project }}"
          user: "{{ $labels.owner }}"
          severity: warning
        annotations:
          summary: "Manager {{ $labels.project }} of {{ $labels.owner }} has gone silent with tasks left"
          description: "Run: jobtail managers"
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
        labels: *manager
        annotations:
          summary: "Manager {{ $labels.project }} of {{ $labels.owner }} lost half its workers in 5 minutes"
          description: "Run: jobtail jobs --failed --user {{ $labels.owner }}"
          runbook_url: docs/alerts.md#workerslost

      # The cluster

      # It has no state, so that a node that goes from NOT_RESPONDING to DOWN stays one alert. It outlasts
      # the alerts that it inhibits by a minute, or they would be sent as it ends.
      # It keeps the reason that it first fired with, as a change of label would pass for a recovery.
      - alert: NodeDown
        expr: |
          min by (cluster, node) (
            min_over_time(jobtail_node_unavailable_since_timestamp_seconds{state!~"DRAIN|MAINTENANCE"}[6m])
          ) * on (cluster, node) group_left (reason, reason_by) topk by (cluster, node) (1,
            ALERTS{alertname="NodeDown", audience="operator"}
            or on (cluster, node) jobtail_node_reason_info
            or on (cluster, node) group by (cluster, node) (last_over_time(jobtail_node_unavailable_since_timestamp_seconds[6m]))
          )
          or on (cluster, node) jobtail:unconfirmed_alerts{alertname="NodeDown"}
        labels: &nodes {audience: operator, incident: nodes, severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is down, failing or not responding"
          description: &why_out >-
            {{ with $labels.reason }}Reason{{ with $labels.reason_by }}, by {{ . }}{{ end }}: {{ . }}. {{ end -}}
            Run: jobtail nodes '{{ $labels.node }}'
          runbook_url: docs/alerts.md#nodedown

      - alert: NodeDrained
        expr: |
          min by (cluster, node) (min_over_time(jobtail_node_unavailable_since_timestamp_seconds{state="DRAIN"}[5m]))
          * on (cluster, node) group_left (reason, reason_by) topk by (cluster, node) (1,
            ALERTS{alertname="NodeDrained", audience="operator"}
            or on (cluster, node) jobtail_node_reason_info
            or on (cluster, node) group by (cluster, node) (last_over_time(jobtail_node_unavailable_since_timestamp_seconds[5m]))
          )
          or on (cluster, node) jobtail:unconfirmed_alerts{alertname="NodeDrained"}
        labels: *nodes
        annotations:
          summary: "Node {{ $labels.node }} is drained or draining"
          description: *why_out
          runbook_url: docs/alerts.md#nodedrained

      - alert: NodeFlapping
        expr: |
          max by (cluster, node) (max_over_time(jobtail_node_flapping_outages[5m]))
          or on (cluster, node) jobtail:unconfirmed_alerts{alertname="NodeFlapping"}
        labels: *nodes
        annotations:
          summary: "Node {{ $labels.node }} has gone out of service {{ or $value `several` }} times in a day"
          description: &see_node "Run: jobtail nodes '{{ $labels.node }}'"
          runbook_url: docs/alerts.md#nodeflapping

      # A node's failures can page as a spike before there is enough evidence to name it. If naming it ends
      # that spike, this is no second page. The alert keeps its first severity.
      - alert: NodeSuspect
        expr: |
          (
            min by (cluster, node) (min_over_time(jobtail_node_suspect_since_timestamp_seconds[5m]))
            or on (cluster, node) jobtail:unconfirmed_alerts{alertname="NodeSuspect"}
          )
          * on (cluster, node) group_left (severity) topk by (cluster, node) (1,
            ALERTS{alertname="NodeSuspect", audience="operator"}
            or on (cluster, node) label_replace(group by (cluster, node) (
              jobtail_node_suspect_since_timestamp_seconds
              and on (cluster) ALERTS{alertname="JobFailureSpike", kind="job"}
              and on (cluster) jobtail_recent_failures{kind="job"} < 20
            ), "severity", "warning", "", "")
            or on (cluster, node) group by (cluster, node) (last_over_time(jobtail_node_suspect_since_timestamp_seconds[5m]))
          )
        labels: {audience: operator, incident: nodes, severity: "{{ or $labels.severity `critical` }}"}
        annotations:
          summary: "Several users' jobs fail on node {{ $labels.node }}, and not elsewhere"
          description: *see_node
          runbook_url: docs/alerts.md#nodesuspect

      - alert: JobsStuckOnNode
        expr: |
          max by (cluster, node) (max_over_time(jobtail_node_stuck_jobs[5m]))
          or on (cluster, node) jobtail:unconfirmed_alerts{alertname="JobsStuckOnNode"}
        labels: *nodes
        annotations:
          summary: "Jobs on {{ $labels.node }} are stuck as they start or end"
          description: "Run: jobtail jobs --stalled --node '{{ $labels.node }}'"
          runbook_url: docs/alerts.md#jobsstuckonnode

      # Each user has one vote, and at most 10 failures. Jobs that died with their nodes are NodeDown's to tell,
      # and the daemon leaves out failures on suspect nodes, which are NodeSuspect's.
      - alert: JobFailureSpike
        expr: |
          max by (cluster, kind) (
            last_over_time(jobtail_recent_failing_users[5m]) >= 3
              > ignoring (kind) group_left 0.5 * last_over_time(jobtail_recent_users[5m])
            and last_over_time(jobtail_recent_failures[5m]) >= 20
            unless (
              last_over_time(jobtail_recent_failures{kind="node"}[5m]) and on (cluster)
              last_over_time(jobtail_node_unavailable_since_timestamp_seconds{state!~"DRAIN|MAINTENANCE"}[20m])
            )
          )
          or on (cluster, kind) jobtail:unconfirmed_alerts{alertname="JobFailureSpike"}
        labels: {audience: operator, incident: failures, severity: critical}
        annotations:
          summary: >-
            On {{ $labels.cluster }}, most jobs of {{ or $value `several` }} users are failing
            {{- if eq $labels.kind "node" }} with their nodes{{ end }}
          description: "Run: jobtail report --by node --failed --since 15m"
          runbook_url: docs/alerts.md#jobfailurespike

      # Over half of the usable CPUs are idle, and the mean waiting job would fit in what is idle.
      - alert: QueueStarved
        expr: |
          max by (cluster, partition) (
            jobtail_partition_waiting_jobs > 0
            and ignoring (state) jobtail_partition_cpus{state="idle"}
              > ignoring (state) jobtail_partition_cpus{state="allocated"}
            and ignoring (state) jobtail_partition_cpus{state="idle"}
              >= ignoring (state) jobtail_partition_waiting_cpus / jobtail_partition_waiting_jobs
            unless ignoring (state) jobtail_partition_memory_bytes{state="idle"}
              < ignoring (state) jobtail_partition_waiting_memory_bytes / jobtail_partition_waiting_jobs
            unless sum without (type, state) (jobtail_partition_gpus{state="idle"})
              < jobtail_partition_waiting_gpus / jobtail_partition_waiting_jobs
            unless on (cluster, partition) increase(jobtail_job_wait_seconds_count[15m]) > 0
            unless on (cluster) (
              jobtail_reservation_start_timestamp_seconds < time() + 86400 and jobtail_reservation_maintenance == 1
            )
            unless on (cluster) (jobtail_source_up == 0 and on (cluster, source) jobtail_source_query_up)
          )
          or on (cluster, partition) jobtail:unconfirmed_alerts{alertname="QueueStarved"}
        for: 45m
        labels: {audience: operator, incident: queue, severity: warning}
        annotations:
          summary: "No job starts in {{ $labels.partition }}, though {{ or $value `some` }} wait and most of its CPUs are idle"
          description: "Run: jobtail jobs --state PENDING --partition {{ $labels.partition }}"
          runbook_url: docs/alerts.md#queuestarved

      # One alert for a cluster. It outlasts the waiting jobs by up to an hour, so that each new one is no news.
      - alert: IdleGpusKeepJobsWaiting
        expr: |
          sum by (cluster) (
            max by (cluster, partition) (last_over_time(jobtail_idle_gpus[5m]))
            and on (cluster, partition) max_over_time(jobtail_jobs_waiting_for_idle_gpus[1h]) > 0
          )
          or on (cluster) jobtail:unconfirmed_alerts{alertname="IdleGpusKeepJobsWaiting"}
        labels: {audience: operator, incident: queue, severity: warning}
        annotations:
          summary: "Idle jobs hold {{ or $value `some` }} of the GPUs that other users' jobs wait for"
          description: "Run: jobtail jobs --stalled --state RUNNING"
          runbook_url: docs/alerts.md#idlegpuskeepjobswaiting

      # slurmctld serves at most 256 calls at once.
      - alert: ControllerBehind
        expr: |
          group by (cluster) (
            avg_over_time(jobtail_scheduler_threads[5m]) >= 128
            or avg_over_time(jobtail_scheduler_agent_queue_size[5m]) >= 1000
          )
          or on (cluster) jobtail:unconfirmed_alerts{alertname="ControllerBehind"}
        for: 10m
        labels: &sources {audience: operator, incident: sources, severity: warning}
        annotations:
          summary: "The controller of {{ $labels.cluster }} is not keeping up with its calls or its messages to nodes"
          description: "Run: sdiag"
          runbook_url: docs/alerts.md#controllerbehind

      - alert: AccountingDown
        expr: |
          group by (cluster, source) (
            last_over_time(jobtail_source_query_up{query="sacct"}[5m]) == 0
            unless last_over_time(jobtail_source_query_off[5m])
            and ignoring (query) last_over_time(jobtail_source_up[5m]) == 1
          )
          or on (cluster, source) jobtail:unconfirmed_alerts{alertname="AccountingDown"}
        for: 10m
        labels: {audience: operator, incident: sources, severity: critical}
        annotations:
          summary: "The controller of {{ $labels.cluster }} answers, but sacct fails"
          description: "Run: sacctmgr show cluster"
          runbook_url: docs/alerts.md#accountingdown

      - alert: AccountingBehind
        expr: |
          group by (cluster) (
            last_over_time(jobtail_scheduler_accounting_queue_size[5m]) >= 1000
            or last_over_time(jobtail_source_accounting_behind_seconds[5m]) > 7200
          )
          or on (cluster) jobtail:unconfirmed_alerts{alertname="AccountingBehind"}
        for: 15m
        labels: *sources
        annotations:
          summary: "Accounting on {{ $labels.cluster }} is behind, so jobs' ends and causes are late"
          description: "Run: sdiag | grep DBD"
          runbook_url: docs/alerts.md#accountingbehind

      # jobtail itself

      - alert: SourceDown
        expr: |
          max by (cluster, source) (last_over_time(jobtail_source_up[4m])) == 0
          or on (cluster, source) jobtail:unconfirmed_alerts{alertname="SourceDown"}
        for: 5m
        labels: {audience: operator, incident: sources, severity: critical}
        annotations:
          summary: "jobtail cannot read source {{ $labels.source }}"
          description: "Run: jobtail status"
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
            unless on (instance) jobtail_store_writable == 0
          )
          or on (cluster, source) jobtail:unconfirmed_alerts{alertname="SourceStale"}
        for: 5m
        labels: *sources
        annotations:
          summary: "Source {{ $labels.source }} has stopped giving new snapshots"
          description: "Run: jobtail status"
          runbook_url: docs/alerts.md#sourcestale

      - alert: QueryFailing
        expr: |
          group by (cluster, source, query) (
            last_over_time(jobtail_source_query_up{query!="sacct"}[5m]) == 0
            unless last_over_time(jobtail_source_query_off[5m])
            and ignoring (query) last_over_time(jobtail_source_up[5m]) == 1
          )
          or on (cluster, source, query) jobtail:unconfirmed_alerts{alertname="QueryFailing"}
        for: 30m
        labels: *sources
        annotations:
          summary: "The {{ $labels.query }} query of source {{ $labels.source }} keeps failing"
          description: "Run: jobtail status"
          runbook_url: docs/alerts.md#queryfailing

      - alert: StoreUnwritable
        expr: |
          jobtail_store_writable == 0
          or on (instance) jobtail:unconfirmed_alerts{alertname="StoreUnwritable"}
        for: 2m
        labels: &blind {audience: operator, incident: jobtail, severity: critical}
        annotations:
          summary: "jobtail on {{ $labels.instance }} cannot write its store, and has paused"
          description: &see_log "Run: journalctl -u jobtail -p warning"
          runbook_url: docs/alerts.md#storeunwritable

      - alert: JobtailDown
        expr: up{job="jobtail"} == 0 or absent(up{job="jobtail"})
        for: 5m
        labels: *blind
        annotations:
          summary: "Prometheus cannot scrape jobtail"
          description: "Run: systemctl status jobtail"
          runbook_url: docs/alerts.md#jobtaildown

      # One owner's bad address is no outage, so it must have sent nothing at all.
      - alert: NotificationsFailing
        expr: |
          sum by (instance, rule) (increase(jobtail_notifications_total{outcome="failed"}[15m])) > 0
          unless sum by (instance, rule) (increase(jobtail_notifications_total{outcome="sent"}[1h])) > 0
          or on (instance, rule) jobtail:unconfirmed_alerts{alertname="NotificationsFailing"}
        for: 30m
        labels: &degraded {audience: operator, incident: jobtail, severity: warning}
        annotations:
          summary: "jobtail's rule {{ $labels.rule }} cannot deliver its messages"
          description: *see_log
          runbook_url: docs/alerts.md#notificationsfailing

      - alert: ReloadRefused
        expr: |
          jobtail_config_last_reload_successful == 0
          or on (instance) jobtail:unconfirmed_alerts{alertname="ReloadRefused"}
        for: 15m
        labels: *degraded
        annotations:
          summary: "jobtail on {{ $labels.instance }} refused its new configuration, and would not start with it"
          description: "Run: jobtail check"
          runbook_url: docs/alerts.md#reloadrefused
