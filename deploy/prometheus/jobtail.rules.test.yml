# promtool test rules jobtail.rules.test.yml
rule_files: [jobtail.rules.yml]
evaluation_interval: 1m
tests:
  - name: a cancelled job fires once, across a gap in scrapes
    interval: 1m
    input_series:
      - series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="CANCELLED",exit_code="0:15"}'
        values: '_ _ 120 stale _ _ 120x40'
      - series: 'jobtail_recently_ended_jobs{cluster="c",job_id="7",user="alice",state="CANCELLED",exit_code="0:15",account="a",partition="p",cause="cancelled_by_owner"}'
        values: '_ _ 1 stale _ _ 1x40'
    alert_rule_test:
      - {eval_time: 1m, alertname: JobCancelled}
      - eval_time: 2m
        alertname: JobCancelled
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '7', user: alice, state: CANCELLED, exit_code: '0:15', account: a, partition: p, cause: cancelled_by_owner, audience: owner, incident: cancelled, severity: info}
            exp_annotations:
              summary: "Job 7 of alice was cancelled, exit 0:15"
              description: "Cause: cancelled by owner. Run: jobtail why 7"
              runbook_url: docs/alerts.md#jobcancelled
      - eval_time: 4m
        alertname: JobCancelled
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '7', user: alice, state: CANCELLED, exit_code: '0:15', account: a, partition: p, cause: cancelled_by_owner, audience: owner, incident: cancelled, severity: info}
            exp_annotations:
              summary: "Job 7 of alice was cancelled, exit 0:15"
              description: "Cause: cancelled by owner. Run: jobtail why 7"
              runbook_url: docs/alerts.md#jobcancelled
      - {eval_time: 18m, alertname: JobCancelled}
      - {eval_time: 9m, alertname: JobFailed}

  - name: many cancellations are counted
    interval: 1m
    input_series:
      - series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="CANCELLED",exit_code="0:0"}'
        values: '60x40'
      - series: 'jobtail_recently_ended_jobs{cluster="c",job_id="7",user="alice",state="CANCELLED",exit_code="0:0",account="a",partition="p",cause="cancelled"}'
        values: '300x40'
      - series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="(other)",user="alice",state="CANCELLED",exit_code="0:0"}'
        values: '60x40'
      - series: 'jobtail_recently_ended_jobs{cluster="c",job_id="(other)",user="alice",state="CANCELLED",exit_code="0:0",account="a",partition="p",cause="cancelled"}'
        values: '2000000x40'
    alert_rule_test:
      - eval_time: 5m
        alertname: JobCancelled
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '7', user: alice, state: CANCELLED, exit_code: '0:0', account: a, partition: p, cause: cancelled, audience: owner, incident: cancelled, severity: info}
            exp_annotations:
              summary: "300 tasks of array 7 of alice were cancelled"
              description: "Cause: cancelled. Run: jobtail why 7"
              runbook_url: docs/alerts.md#jobcancelled
          - exp_labels: {cluster: c, job_id: '(other)', user: alice, state: CANCELLED, exit_code: '0:0', account: a, partition: p, cause: cancelled, audience: owner, incident: cancelled, severity: info}
            exp_annotations:
              summary: "2000000 more jobs of alice were cancelled"
              description: "Cause: cancelled. Run: jobtail jobs --failed --user alice"
              runbook_url: docs/alerts.md#jobcancelled

  - name: a second way in which an array fails is a second alert
    interval: 1m
    input_series:
      - series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="FAILED",exit_code="1:0"}'
        values: '60x40'
      - series: 'jobtail_recently_ended_jobs{cluster="c",job_id="7",user="alice",state="FAILED",exit_code="1:0",account="a",partition="p",cause="exit_status"}'
        values: '40x40'
      - series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="TIMEOUT",exit_code="0:15"}'
        values: '_x5 300x40'
      - series: 'jobtail_recently_ended_jobs{cluster="c",job_id="7",user="alice",state="TIMEOUT",exit_code="0:15",account="a",partition="p",cause="time_limit"}'
        values: '_x5 1x40'
    alert_rule_test:
      - eval_time: 6m
        alertname: JobFailed
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '7', user: alice, state: FAILED, exit_code: '1:0', account: a, partition: p, cause: exit_status, audience: owner, incident: failed, severity: warning}
            exp_annotations:
              summary: "40 tasks of array 7 of alice ended FAILED, the first with exit 1:0"
              description: "Cause: exit status. Run: jobtail why 7"
              runbook_url: docs/alerts.md#jobfailed
          - exp_labels: {cluster: c, job_id: '7', user: alice, state: TIMEOUT, exit_code: '0:15', account: a, partition: p, cause: time_limit, audience: owner, incident: failed, severity: warning}
            exp_annotations:
              summary: "Job 7 of alice ended TIMEOUT, exit 0:15"
              description: "Cause: time limit. Run: jobtail why 7"
              runbook_url: docs/alerts.md#jobfailed
      - eval_time: 17m
        alertname: JobFailed
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '7', user: alice, state: TIMEOUT, exit_code: '0:15', account: a, partition: p, cause: time_limit, audience: owner, incident: failed, severity: warning}
            exp_annotations:
              summary: "Job 7 of alice ended TIMEOUT, exit 0:15"
              description: "Cause: time limit. Run: jobtail why 7"
              runbook_url: docs/alerts.md#jobfailed
      - {eval_time: 21m, alertname: JobFailed}
      - {eval_time: 5m, alertname: JobCancelled}

  - name: a job that its node took is of low severity, and preemption is routine
    interval: 1m
    input_series:
      - series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="NODE_FAIL",exit_code="0:0"}'
        values: '60x40'
      - series: 'jobtail_recently_ended_jobs{cluster="c",job_id="7",user="alice",state="NODE_FAIL",exit_code="0:0",account="a",partition="p",cause="node_failure"}'
        values: '1x40'
      - series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="8",user="alice",state="PREEMPTED",exit_code="0:15"}'
        values: '60x40'
      - series: 'jobtail_recently_ended_jobs{cluster="c",job_id="8",user="alice",state="PREEMPTED",exit_code="0:15",account="a",partition="p",cause="preempted"}'
        values: '1x40'
    alert_rule_test:
      - eval_time: 5m
        alertname: JobFailed
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '7', user: alice, state: NODE_FAIL, exit_code: '0:0', account: a, partition: p, cause: node_failure, audience: owner, incident: failed, severity: info}
            exp_annotations:
              summary: "Job 7 of alice ended NODE_FAIL, exit 0:0"
              description: "Cause: node failure. Run: jobtail why 7"
              runbook_url: docs/alerts.md#jobfailed

  - name: with a url, an alert links to the pages of its own daemon
    interval: 1m
    input_series:
      - {series: 'jobtail_pages_info{instance="i",url="https://hpc.test/jobtail"}', values: '1x5'}
      - {series: 'jobtail_pages_info{instance="h",url="https://elsewhere.test"}', values: '1x5'}
      - {series: 'jobtail_recent_users{instance="i",cluster="c"}', values: '0x5'}
      - series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="FAILED",exit_code="1:0"}'
        values: '60x5'
      - series: 'jobtail_recently_ended_jobs{cluster="c",job_id="7",user="alice",state="FAILED",exit_code="1:0"}'
        values: '1x5'
      - series: 'jobtail_stalled_jobs{cluster="c",job_id="(other)",user="alice",reason="no_io"}'
        values: '1x5'
    alert_rule_test:
      - eval_time: 2m
        alertname: JobFailed
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '7', user: alice, state: FAILED, exit_code: '1:0', audience: owner, incident: failed, severity: warning}
            exp_annotations:
              summary: "Job 7 of alice ended FAILED, exit 1:0"
              description: "Run: jobtail why 7 or see https://hpc.test/jobtail/job/7?cluster=c"
              runbook_url: docs/alerts.md#jobfailed
      - eval_time: 2m
        alertname: JobStalled
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '(other)', user: alice, reason: no_io, audience: owner, incident: stalled, severity: warning}
            exp_annotations:
              summary: "Many jobs of alice are stalled: no_io"
              description: "Run: jobtail jobs --stalled --user alice or see https://hpc.test/jobtail/jobs?user=alice&cluster=c"
              runbook_url: docs/alerts.md#jobstalled

  - name: a stall fires until it is over
    interval: 1m
    input_series:
      - series: 'jobtail_job_stalled_since_timestamp_seconds{cluster="c",job_id="7",user="alice",reason="no_progress"}'
        values: '1x5 stale'
      - series: 'jobtail_stalled_jobs{cluster="c",job_id="7",user="alice",reason="no_progress",account="a",partition="p",source="s"}'
        values: '1x5 stale'
    alert_rule_test:
      - eval_time: 3m
        alertname: JobStalled
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '7', user: alice, reason: no_progress, account: a, partition: p, source: s, audience: owner, incident: stalled, severity: warning}
            exp_annotations:
              summary: "Job 7 of alice is stalled: no_progress"
              description: "Run: jobtail why 7"
              runbook_url: docs/alerts.md#jobstalled
      - {eval_time: 12m, alertname: JobStalled}
      - {eval_time: 3m, alertname: JobWaitsOnOwnLimit}

  - name: idle GPUs reach operators only if others wait, and then once
    interval: 1m
    input_series:
      - series: 'jobtail_idle_gpus{cluster="c",partition="gpu"}'
        values: '4x40 stale'
      - series: 'jobtail_jobs_waiting_for_idle_gpus{cluster="c",partition="gpu"}'
        values: '0x9 1x4 0x25 stale'
    alert_rule_test:
      - {eval_time: 8m, alertname: IdleGpusKeepJobsWaiting}
      - eval_time: 30m
        alertname: IdleGpusKeepJobsWaiting
        exp_alerts:
          - exp_labels: {cluster: c, audience: operator, incident: queue, severity: warning}
            exp_annotations:
              summary: "Idle jobs hold 4 of the GPUs that other users' jobs wait for"
              description: "Run: jobtail jobs --stalled --state RUNNING"
              runbook_url: docs/alerts.md#idlegpuskeepjobswaiting
      - {eval_time: 50m, alertname: IdleGpusKeepJobsWaiting}

  - name: a wait on the owner's own limit is no JobStalled
    interval: 1m
    input_series:
      - series: 'jobtail_job_stalled_since_timestamp_seconds{cluster="c",job_id="7",user="alice",reason="pending_too_long"}'
        values: '1x5 stale'
      - series: 'jobtail_job_waiting_on_own_limit{cluster="c",job_id="7",user="alice",limit="QOSMaxJobsPerUserLimit"}'
        values: '1x5 stale'
    alert_rule_test:
      - eval_time: 3m
        alertname: JobWaitsOnOwnLimit
        exp_alerts:
          - exp_labels: {cluster: c, job_id: '7', user: alice, limit: QOSMaxJobsPerUserLimit, audience: owner, incident: stalled, severity: info}
            exp_annotations:
              summary: "Job 7 of alice has waited long on the limit QOSMaxJobsPerUserLimit"
              description: "Run: jobtail why 7"
              runbook_url: docs/alerts.md#jobwaitsonownlimit
      - {eval_time: 3m, alertname: JobStalled}
      - {eval_time: 12m, alertname: JobWaitsOnOwnLimit}

  - name: a stalled manager fires until it is over
    interval: 1m
    input_series:
      - series: 'jobtail_manager_stalled_since_timestamp_seconds{cluster="c",project="p",owner="alice",host="h",port="9123",reason="no_workers"}'
        values: '1x5 stale'
    alert_rule_test:
      - eval_time: 3m
        alertname: ManagerStalled
        exp_alerts:
          - exp_labels: {cluster: c, project: p, owner: alice, host: h, port: '9123', reason: no_workers, audience: owner, incident: 'manager p', user: alice, severity: warning}
            exp_annotations:
              summary: "Manager p of alice is stalled: no_workers"
              description: "Run: jobtail managers"
              runbook_url: docs/alerts.md#managerstalled
      - {eval_time: 12m, alertname: ManagerStalled}

  - name: a silent manager fires until it is heard
    interval: 1m
    input_series:
      - series: 'jobtail_manager_silent_since_timestamp_seconds{cluster="c",project="p",owner="alice",host="h",port="9123"}'
        values: '1x5 stale'
    alert_rule_test:
      - eval_time: 3m
        alertname: ManagerSilent
        exp_alerts:
          - exp_labels: {cluster: c, project: p, owner: alice, host: h, port: '9123', audience: owner, incident: 'manager p', user: alice, severity: warning}
            exp_annotations:
              summary: "Manager p of alice has gone silent with tasks left"
              description: "Run: jobtail managers"
              runbook_url: docs/alerts.md#managersilent
      - {eval_time: 12m, alertname: ManagerSilent}

  - name: losing half the pool fires while work remains; losing a few does not
    interval: 1m
    input_series:
      - series: 'jobtail_manager_worker_events_total{cluster="c",project="p",owner="alice",host="h",port="9123",event="lost"}'
        values: '0x5 2x9 14x9 24x9'
      - series: 'jobtail_manager_workers{cluster="c",project="p",owner="alice",host="h",port="9123",state="connected"}'
        values: '20x5 18x9 6x5 10x3 0x9'
      - series: 'jobtail_manager_tasks{cluster="c",project="p",owner="alice",host="h",port="9123",state="waiting"}'
        values: '5x24 0x11'
    alert_rule_test:
      - {eval_time: 8m, alertname: WorkersLost}
      - eval_time: 18m
        alertname: WorkersLost
        exp_alerts:
          - exp_labels: {cluster: c, project: p, owner: alice, host: h, port: '9123', audience: owner, incident: 'manager p', user: alice, severity: warning}
            exp_annotations:
              summary: "Manager p of alice lost half its workers in 5 minutes"
              description: "Run: jobtail jobs --failed --user alice"
              runbook_url: docs/alerts.md#workerslost
      - {eval_time: 28m, alertname: WorkersLost}

  - name: nodes are down or drained, but maintenance is planned
    interval: 1m
    input_series:
      - series: 'jobtail_node_unavailable_since_timestamp_seconds{cluster="c",node="n1",state="NOT_RESPONDING"}'
        values: '1x2 stale'
      - series: 'jobtail_node_unavailable_since_timestamp_seconds{cluster="c",node="n1",state="DOWN"}'
        values: '_x3 1x2 stale'
      - series: 'jobtail_node_unavailable_since_timestamp_seconds{cluster="c",node="n2",state="DRAIN"}'
        values: '1x5 stale'
      - series: 'jobtail_node_unavailable_since_timestamp_seconds{cluster="c",node="n3",state="MAINTENANCE"}'
        values: '1x20'
    alert_rule_test:
      - eval_time: 4m
        alertname: NodeDown
        exp_alerts:
          - exp_labels: {cluster: c, node: 'n1', audience: operator, incident: nodes, severity: warning}
            exp_annotations:
              summary: "Node n1 is down, failing or not responding"
              description: "Run: jobtail nodes 'n1'"
              runbook_url: docs/alerts.md#nodedown
      - eval_time: 4m
        alertname: NodeDrained
        exp_alerts:
          - exp_labels: {cluster: c, node: 'n2', audience: operator, incident: nodes, severity: warning}
            exp_annotations:
              summary: "Node n2 is drained or draining"
              description: "Run: jobtail nodes 'n2'"
              runbook_url: docs/alerts.md#nodedrained
      - {eval_time: 13m, alertname: NodeDown}
      - {eval_time: 13m, alertname: NodeDrained}

  - name: a node flaps, is suspect, or holds jobs
    interval: 1m
    input_series:
      - series: 'jobtail_node_flapping_outages{cluster="c",node="n1"}'
        values: '3x5 stale'
      - series: 'jobtail_node_suspect_since_timestamp_seconds{cluster="c",node="n2"}'
        values: '1x5 stale'
      - series: 'jobtail_node_stuck_jobs{cluster="c",node="n3"}'
        values: '4x5 stale'
    alert_rule_test:
      - eval_time: 3m
        alertname: NodeFlapping
        exp_alerts:
          - exp_labels: {cluster: c, node: 'n1', audience: operator, incident: nodes, severity: warning}
            exp_annotations:
              summary: "Node n1 has gone out of service 3 times in a day"
              description: "Run: jobtail nodes 'n1'"
              runbook_url: docs/alerts.md#nodeflapping
      - eval_time: 3m
        alertname: NodeSuspect
        exp_alerts:
          - exp_labels: {cluster: c, node: 'n2', audience: operator, incident: nodes, severity: critical}
            exp_annotations:
              summary: "Several users' jobs fail on node n2, and not elsewhere"
              description: "Run: jobtail nodes 'n2'"
              runbook_url: docs/alerts.md#nodesuspect
      - eval_time: 3m
        alertname: JobsStuckOnNode
        exp_alerts:
          - exp_labels: {cluster: c, node: 'n3', audience: operator, incident: nodes, severity: warning}
            exp_annotations:
              summary: "Jobs on n3 are stuck as they start or end"
              description: "Run: jobtail jobs --stalled --node 'n3'"
              runbook_url: docs/alerts.md#jobsstuckonnode
      - {eval_time: 12m, alertname: NodeFlapping}
      - {eval_time: 12m, alertname: NodeSuspect}
      - {eval_time: 12m, alertname: JobsStuckOnNode}

  - name: a spike needs many failures, of most of several users, that no dead node explains
    interval: 1m
    input_series:
      - series: 'jobtail_recent_users{cluster="c"}'
        values: '0 5x9'
      - series: 'jobtail_recent_failing_users{cluster="c",kind="job"}'
        values: '0 3x9'
      - series: 'jobtail_recent_failures{cluster="c",kind="job"}'
        values: '0 20x9'
      - series: 'jobtail_node_unavailable_since_timestamp_seconds{cluster="c",node="n1",state="DOWN"}'
        values: '1x9'
      - series: 'jobtail_recent_users{cluster="two_arrays"}'
        values: '0 2x9'
      - series: 'jobtail_recent_failing_users{cluster="two_arrays",kind="job"}'
        values: '0 2x9'
      - series: 'jobtail_recent_failures{cluster="two_arrays",kind="job"}'
        values: '0 20x9'
      - series: 'jobtail_recent_users{cluster="busy"}'
        values: '0 40x9'
      - series: 'jobtail_recent_failing_users{cluster="busy",kind="job"}'
        values: '0 9x9'
      - series: 'jobtail_recent_failures{cluster="busy",kind="job"}'
        values: '0 90x9'
      - series: 'jobtail_recent_users{cluster="few"}'
        values: '0 3x9'
      - series: 'jobtail_recent_failing_users{cluster="few",kind="job"}'
        values: '0 3x9'
      - series: 'jobtail_recent_failures{cluster="few",kind="job"}'
        values: '0 12x9'
      - series: 'jobtail_recent_users{cluster="dead_node"}'
        values: '0 5x9'
      - series: 'jobtail_recent_failing_users{cluster="dead_node",kind="node"}'
        values: '0 5x9'
      - series: 'jobtail_recent_failures{cluster="dead_node",kind="node"}'
        values: '0 50x9'
      - series: 'jobtail_node_unavailable_since_timestamp_seconds{cluster="dead_node",node="n1",state="DOWN"}'
        values: '1 1 stale'
      - series: 'jobtail_recent_users{cluster="nodes_unseen"}'
        values: '0 5x9'
      - series: 'jobtail_recent_failing_users{cluster="nodes_unseen",kind="node"}'
        values: '0 5x9'
      - series: 'jobtail_recent_failures{cluster="nodes_unseen",kind="node"}'
        values: '0 50x9'
    alert_rule_test:
      - {eval_time: 0m, alertname: JobFailureSpike}
      - eval_time: 9m
        alertname: JobFailureSpike
        exp_alerts:
          - exp_labels: {cluster: c, kind: job, audience: operator, incident: failures, severity: critical}
            exp_annotations:
              summary: "On c, most jobs of 3 users are failing"
              description: "Run: jobtail report --by node --failed --since 15m"
              runbook_url: docs/alerts.md#jobfailurespike
          - exp_labels: {cluster: nodes_unseen, kind: node, audience: operator, incident: failures, severity: critical}
            exp_annotations:
              summary: "On nodes_unseen, most jobs of 5 users are failing with their nodes"
              description: "Run: jobtail report --by node --failed --since 15m"
              runbook_url: docs/alerts.md#jobfailurespike

  - name: a node whose failures have paged as a spike does not page again, and a later one does
    interval: 1m
    input_series:
      - series: 'jobtail_recent_users{cluster="c"}'
        values: '5x30'
      - series: 'jobtail_recent_failing_users{cluster="c",kind="job"}'
        values: '5 5 5 0x27'
      - series: 'jobtail_recent_failures{cluster="c",kind="job"}'
        values: '30 30 30 0x27'
      - series: 'jobtail_node_suspect_since_timestamp_seconds{cluster="c",node="n1"}'
        values: '_ _ _ 1x27'
      - series: 'jobtail_node_suspect_since_timestamp_seconds{cluster="c",node="n2"}'
        values: '_x10 1x20'
    alert_rule_test:
      - {eval_time: 3m, alertname: JobFailureSpike}
    promql_expr_test:
      - expr: group by (alertname, node, severity) (max_over_time(ALERTS{incident=~"nodes|failures"}[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JobFailureSpike", severity="critical"}', value: 1}
          - {labels: '{alertname="NodeSuspect", node="n1", severity="warning"}', value: 1}
          - {labels: '{alertname="NodeSuspect", node="n2", severity="critical"}', value: 1}

  - name: a queue starves only if its jobs would fit and none starts
    interval: 1m
    input_series:
      - series: 'jobtail_partition_waiting_jobs{cluster="c",partition="starved"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_cpus{cluster="c",partition="starved"}'
        values: '40x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="starved",state="idle"}'
        values: '90x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="starved",state="allocated"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_jobs{cluster="c",partition="full"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_cpus{cluster="c",partition="full"}'
        values: '40x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="full",state="idle"}'
        values: '10x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="full",state="allocated"}'
        values: '90x70'
      - series: 'jobtail_partition_waiting_jobs{cluster="c",partition="wide"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_cpus{cluster="c",partition="wide"}'
        values: '1000x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="wide",state="idle"}'
        values: '90x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="wide",state="allocated"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_jobs{cluster="c",partition="gpu"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_cpus{cluster="c",partition="gpu"}'
        values: '40x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="gpu",state="idle"}'
        values: '90x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="gpu",state="allocated"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_gpus{cluster="c",partition="gpu"}'
        values: '10x70'
      - series: 'jobtail_partition_gpus{cluster="c",partition="gpu",type="a100",state="idle"}'
        values: '0x70'
      - series: 'jobtail_partition_waiting_jobs{cluster="c",partition="fat"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_cpus{cluster="c",partition="fat"}'
        values: '40x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="fat",state="idle"}'
        values: '90x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="fat",state="allocated"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_memory_bytes{cluster="c",partition="fat"}'
        values: '1000x70'
      - series: 'jobtail_partition_memory_bytes{cluster="c",partition="fat",state="idle"}'
        values: '50x70'
      - series: 'jobtail_partition_waiting_jobs{cluster="c",partition="moving"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_cpus{cluster="c",partition="moving"}'
        values: '40x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="moving",state="idle"}'
        values: '90x70'
      - series: 'jobtail_partition_cpus{cluster="c",partition="moving",state="allocated"}'
        values: '10x70'
      - series: 'jobtail_job_wait_seconds_count{cluster="c",partition="moving"}'
        values: '0+1x70'
      - series: 'jobtail_partition_waiting_jobs{cluster="closing",partition="p"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_cpus{cluster="closing",partition="p"}'
        values: '40x70'
      - series: 'jobtail_partition_cpus{cluster="closing",partition="p",state="idle"}'
        values: '90x70'
      - series: 'jobtail_partition_cpus{cluster="closing",partition="p",state="allocated"}'
        values: '10x70'
      - series: 'jobtail_reservation_start_timestamp_seconds{cluster="closing",reservation="r"}'
        values: '9000x70'
      - series: 'jobtail_reservation_maintenance{cluster="closing",reservation="r"}'
        values: '1x70'
      - series: 'jobtail_partition_waiting_jobs{cluster="unseen",partition="p"}'
        values: '10x70'
      - series: 'jobtail_partition_waiting_cpus{cluster="unseen",partition="p"}'
        values: '40x70'
      - series: 'jobtail_partition_cpus{cluster="unseen",partition="p",state="idle"}'
        values: '90x70'
      - series: 'jobtail_partition_cpus{cluster="unseen",partition="p",state="allocated"}'
        values: '10x70'
      - series: 'jobtail_source_up{cluster="unseen",source="s"}'
        values: '0x70'
      - series: 'jobtail_source_query_up{cluster="unseen",source="s",query="nodes"}'
        values: '0x70'
    alert_rule_test:
      - {eval_time: 30m, alertname: QueueStarved}
      - eval_time: 60m
        alertname: QueueStarved
        exp_alerts:
          - exp_labels: {cluster: c, partition: starved, audience: operator, incident: queue, severity: warning}
            exp_annotations:
              summary: "No job starts in starved, though 10 wait and most of its CPUs are idle"
              description: "Run: jobtail jobs --state PENDING --partition starved"
              runbook_url: docs/alerts.md#queuestarved

  - name: a controller or its accounting stays behind; a burst does not count
    interval: 1m
    input_series:
      - series: 'jobtail_scheduler_threads{cluster="c"}'
        values: '3 250 250 3x9 250x20'
      - series: 'jobtail_scheduler_accounting_queue_size{cluster="c"}'
        values: '0 5000 0x9 5000x20'
    alert_rule_test:
      - {eval_time: 12m, alertname: ControllerBehind}
      - {eval_time: 20m, alertname: AccountingBehind}
      - eval_time: 30m
        alertname: ControllerBehind
        exp_alerts:
          - exp_labels: {cluster: c, audience: operator, incident: sources, severity: warning}
            exp_annotations:
              summary: "The controller of c is not keeping up with its calls or its messages to nodes"
              description: "Run: sdiag"
              runbook_url: docs/alerts.md#controllerbehind
      - eval_time: 30m
        alertname: AccountingBehind
        exp_alerts:
          - exp_labels: {cluster: c, audience: operator, incident: sources, severity: warning}
            exp_annotations:
              summary: "Accounting on c is behind, so jobs' ends and causes are late"
              description: "Run: sdiag | grep DBD"
              runbook_url: docs/alerts.md#accountingbehind

  - name: a query fails, unless the site lacks it or the whole source is down
    interval: 1m
    input_series:
      - series: 'jobtail_source_up{cluster="c",source="s"}'
        values: '1x40'
      - series: 'jobtail_source_query_up{cluster="c",source="s",query="sacct"}'
        values: '0x40'
      - series: 'jobtail_source_query_up{cluster="c",source="s",query="nodes"}'
        values: '0x40'
      - series: 'jobtail_source_up{cluster="c",source="lacking"}'
        values: '1x40'
      - series: 'jobtail_source_query_up{cluster="c",source="lacking",query="sacct"}'
        values: '0x40'
      - series: 'jobtail_source_query_off{cluster="c",source="lacking",query="sacct"}'
        values: '1x40'
      - series: 'jobtail_source_query_up{cluster="c",source="lacking",query="nodes"}'
        values: '0x40'
      - series: 'jobtail_source_query_off{cluster="c",source="lacking",query="nodes"}'
        values: '1x40'
      - series: 'jobtail_source_up{cluster="c",source="down"}'
        values: '0x40'
      - series: 'jobtail_source_query_up{cluster="c",source="down",query="sacct"}'
        values: '0x40'
      - series: 'jobtail_source_query_up{cluster="c",source="down",query="nodes"}'
        values: '0x40'
    alert_rule_test:
      - {eval_time: 5m, alertname: AccountingDown}
      - {eval_time: 20m, alertname: QueryFailing}
      - eval_time: 15m
        alertname: AccountingDown
        exp_alerts:
          - exp_labels: {cluster: c, source: s, audience: operator, incident: sources, severity: critical}
            exp_annotations:
              summary: "The controller of c answers, but sacct fails"
              description: "Run: sacctmgr show cluster"
              runbook_url: docs/alerts.md#accountingdown
      - eval_time: 35m
        alertname: QueryFailing
        exp_alerts:
          - exp_labels: {cluster: c, source: s, query: nodes, audience: operator, incident: sources, severity: warning}
            exp_annotations:
              summary: "The nodes query of source s keeps failing"
              description: "Run: jobtail status"
              runbook_url: docs/alerts.md#queryfailing

  - name: a source that stays down fires, across a restart; a blip does not
    interval: 1m
    input_series:
      - series: 'jobtail_source_up{cluster="c",source="s"}'
        values: '1 0 0 1 1 0x6 stale 0x5'
    alert_rule_test:
      - {eval_time: 4m, alertname: SourceDown}
      - eval_time: 11m
        alertname: SourceDown
        exp_alerts:
          - exp_labels: {cluster: c, source: s, audience: operator, incident: sources, severity: critical}
            exp_annotations:
              summary: "jobtail cannot read source s"
              description: "Run: jobtail status"
              runbook_url: docs/alerts.md#sourcedown
      - eval_time: 14m
        alertname: SourceDown
        exp_alerts:
          - exp_labels: {cluster: c, source: s, audience: operator, incident: sources, severity: critical}
            exp_annotations:
              summary: "jobtail cannot read source s"
              description: "Run: jobtail status"
              runbook_url: docs/alerts.md#sourcedown

  - name: polls that stop finishing are stale
    interval: 1m
    input_series:
      - series: 'jobtail_source_up{cluster="c",source="s"}'
        values: '1x40'
      - series: 'jobtail_source_interval_seconds{cluster="c",source="s"}'
        values: '30x40'
      - series: 'jobtail_source_last_success_timestamp_seconds{cluster="c",source="s"}'
        values: '0+60x10 600x30'
    alert_rule_test:
      - {eval_time: 12m, alertname: SourceStale}
      - eval_time: 30m
        alertname: SourceStale
        exp_alerts:
          - exp_labels: {cluster: c, source: s, audience: operator, incident: sources, severity: warning}
            exp_annotations:
              summary: "Source s has stopped giving new snapshots"
              description: "Run: jobtail status"
              runbook_url: docs/alerts.md#sourcestale

  - name: captures that stop growing are stale
    interval: 1m
    input_series:
      - series: 'jobtail_source_up{cluster="c",source="s"}'
        values: '1x80'
      - series: 'jobtail_source_files{cluster="c",source="s"}'
        values: '1x80'
      - series: 'jobtail_source_last_data_timestamp_seconds{cluster="c",source="s"}'
        values: '0x80'
    alert_rule_test:
      - {eval_time: 50m, alertname: SourceStale}
      - eval_time: 70m
        alertname: SourceStale
        exp_alerts:
          - exp_labels: {cluster: c, source: s, audience: operator, incident: sources, severity: warning}
            exp_annotations:
              summary: "Source s has stopped giving new snapshots"
              description: "Run: jobtail status"
              runbook_url: docs/alerts.md#sourcestale

  - name: a full disk fires, and explains why polls have stopped
    interval: 1m
    input_series:
      - series: 'jobtail_store_writable{instance="i"}'
        values: '1x3 0x30'
      - series: 'jobtail_source_up{cluster="c",source="s",instance="i"}'
        values: '1x30'
      - series: 'jobtail_source_interval_seconds{cluster="c",source="s",instance="i"}'
        values: '30x30'
      - series: 'jobtail_source_last_success_timestamp_seconds{cluster="c",source="s",instance="i"}'
        values: '0x30'
    alert_rule_test:
      - {eval_time: 3m, alertname: StoreUnwritable}
      - eval_time: 8m
        alertname: StoreUnwritable
        exp_alerts:
          - exp_labels: {instance: i, audience: operator, incident: jobtail, severity: critical}
            exp_annotations:
              summary: "jobtail on i cannot write its store, and has paused"
              description: "Run: journalctl -u jobtail -p warning"
              runbook_url: docs/alerts.md#storeunwritable
      - {eval_time: 25m, alertname: SourceStale}

  - name: an outage fires; a restart does not
    interval: 1m
    input_series:
      - series: 'up{job="jobtail"}'
        values: '1 0 1 1 0x9'
    alert_rule_test:
      - {eval_time: 3m, alertname: JobtailDown}
      - eval_time: 10m
        alertname: JobtailDown
        exp_alerts:
          - exp_labels: {job: jobtail, audience: operator, incident: jobtail, severity: critical}
            exp_annotations:
              summary: "Prometheus cannot scrape jobtail"
              description: "Run: systemctl status jobtail"
              runbook_url: docs/alerts.md#jobtaildown

  - name: a rule that delivers nothing fires; one bad address does not
    interval: 1m
    input_series:
      - series: 'jobtail_notifications_total{instance="i",rule="dead",outcome="failed"}'
        values: '0+1x50'
      - series: 'jobtail_notifications_total{instance="i",rule="dead",outcome="sent"}'
        values: '0x50'
      - series: 'jobtail_notifications_total{instance="i",rule="mail",outcome="failed"}'
        values: '0+1x50'
      - series: 'jobtail_notifications_total{instance="i",rule="mail",outcome="sent"}'
        values: '0+1x50'
    alert_rule_test:
      - {eval_time: 20m, alertname: NotificationsFailing}
      - eval_time: 40m
        alertname: NotificationsFailing
        exp_alerts:
          - exp_labels: {instance: i, rule: dead, audience: operator, incident: jobtail, severity: warning}
            exp_annotations:
              summary: "jobtail's rule dead cannot deliver its messages"
              description: "Run: journalctl -u jobtail -p warning"
              runbook_url: docs/alerts.md#notificationsfailing

  - name: a refused reload fires if it is not mended
    interval: 1m
    input_series:
      - series: 'jobtail_config_last_reload_successful{instance="i"}'
        values: '1 0x20'
    alert_rule_test:
      - {eval_time: 10m, alertname: ReloadRefused}
      - eval_time: 18m
        alertname: ReloadRefused
        exp_alerts:
          - exp_labels: {instance: i, audience: operator, incident: jobtail, severity: warning}
            exp_annotations:
              summary: "jobtail on i refused its new configuration, and would not start with it"
              description: "Run: jobtail check"
              runbook_url: docs/alerts.md#reloadrefused
