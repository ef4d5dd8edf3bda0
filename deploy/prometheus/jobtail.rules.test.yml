# promtool test rules jobtail.rules.test.yml
rule_files: [jobtail.rules.yml]
evaluation_interval: 1m
tests:
- name: a cancelled job fires once, across a gap in scrapes
  interval: 1m
  input_series:
  - {series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="CANCELLED",exit_code="0:15"}', values: _
      _ 120 120 stale _ _ 120x40}
  alert_rule_test:
  - eval_time: 1m
    alertname: JobCancelled
    exp_alerts: []
  - eval_time: 2m
    alertname: JobCancelled
    exp_alerts:
    - exp_labels: {cluster: c, job_id: '7', user: alice, state: CANCELLED, exit_code: '0:15', severity: info}
      exp_annotations: {summary: 'Job 7 of alice was cancelled, exit 0:15', runbook_url: docs/alerts.md#jobcancelled}
  - eval_time: 6m
    alertname: JobCancelled
    exp_alerts:
    - exp_labels: {cluster: c, job_id: '7', user: alice, state: CANCELLED, exit_code: '0:15', severity: info}
      exp_annotations: {summary: 'Job 7 of alice was cancelled, exit 0:15', runbook_url: docs/alerts.md#jobcancelled}
  - eval_time: 9m
    alertname: JobCancelled
    exp_alerts:
    - exp_labels: {cluster: c, job_id: '7', user: alice, state: CANCELLED, exit_code: '0:15', severity: info}
      exp_annotations: {summary: 'Job 7 of alice was cancelled, exit 0:15', runbook_url: docs/alerts.md#jobcancelled}
  - eval_time: 18m
    alertname: JobCancelled
    exp_alerts: []
  - eval_time: 9m
    alertname: JobFailed
    exp_alerts: []
- name: an array that ends in two ways is one alert
  interval: 1m
  input_series:
  - {series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="FAILED",exit_code="1:0"}', values: 60x40}
  - {series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="TIMEOUT",exit_code="0:15"}', values: _
      _ 120x40}
  alert_rule_test:
  - eval_time: 5m
    alertname: JobFailed
    exp_alerts:
    - exp_labels: {cluster: c, job_id: '7', user: alice, state: FAILED, exit_code: '1:0', severity: warning}
      exp_annotations: {summary: 'Job 7 of alice ended FAILED, exit 1:0', runbook_url: docs/alerts.md#jobfailed}
  - eval_time: 17m
    alertname: JobFailed
    exp_alerts: []
  - eval_time: 5m
    alertname: JobCancelled
    exp_alerts: []
- name: TIMEOUT fires
  interval: 1m
  input_series:
  - {series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="TIMEOUT",exit_code="0:15"}', values: 60x9}
  alert_rule_test:
  - eval_time: 5m
    alertname: JobFailed
    exp_alerts:
    - exp_labels: {cluster: c, job_id: '7', user: alice, state: TIMEOUT, exit_code: '0:15', severity: warning}
      exp_annotations: {summary: 'Job 7 of alice ended TIMEOUT, exit 0:15', runbook_url: docs/alerts.md#jobfailed}
- name: OUT_OF_MEMORY fires
  interval: 1m
  input_series:
  - {series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="OUT_OF_MEMORY",exit_code="0:125"}',
    values: 60x9}
  alert_rule_test:
  - eval_time: 5m
    alertname: JobFailed
    exp_alerts:
    - exp_labels: {cluster: c, job_id: '7', user: alice, state: OUT_OF_MEMORY, exit_code: '0:125', severity: warning}
      exp_annotations: {summary: 'Job 7 of alice ended OUT_OF_MEMORY, exit 0:125', runbook_url: docs/alerts.md#jobfailed}
- name: NODE_FAIL fires
  interval: 1m
  input_series:
  - {series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="NODE_FAIL",exit_code="0:0"}', values: 60x9}
  alert_rule_test:
  - eval_time: 5m
    alertname: JobFailed
    exp_alerts:
    - exp_labels: {cluster: c, job_id: '7', user: alice, state: NODE_FAIL, exit_code: '0:0', severity: warning}
      exp_annotations: {summary: 'Job 7 of alice ended NODE_FAIL, exit 0:0', runbook_url: docs/alerts.md#jobfailed}
- name: preemption is routine
  interval: 1m
  input_series:
  - {series: 'jobtail_job_end_recorded_timestamp_seconds{cluster="c",job_id="7",user="alice",state="PREEMPTED",exit_code="0:15"}', values: 60x9}
  alert_rule_test:
  - eval_time: 5m
    alertname: JobFailed
    exp_alerts: []
- name: a stall fires until it is over
  interval: 1m
  input_series:
  - {series: 'jobtail_job_stalled_since_timestamp_seconds{cluster="c",job_id="7",user="alice",reason="no_progress"}', values: 1x5 stale}
  alert_rule_test:
  - eval_time: 3m
    alertname: JobStalled
    exp_alerts:
    - exp_labels: {cluster: c, job_id: '7', user: alice, reason: no_progress, severity: warning}
      exp_annotations: {summary: 'Job 7 of alice is stalled: no_progress', runbook_url: docs/alerts.md#jobstalled}
  - eval_time: 12m
    alertname: JobStalled
    exp_alerts: []
- name: a spike needs many failures, and most of the ends
  interval: 1m
  input_series:
  - {series: 'jobtail_job_ends_total{cluster="c",state="FAILED"}', values: 0+5x20}
  - {series: 'jobtail_job_ends_total{cluster="c",state="COMPLETED"}', values: 0+1x20}
  - {series: 'jobtail_job_ends_total{cluster="busy",state="FAILED"}', values: 0+5x20}
  - {series: 'jobtail_job_ends_total{cluster="busy",state="COMPLETED"}', values: 0+50x20}
  - {series: 'jobtail_job_ends_total{cluster="small",state="FAILED"}', values: 0+1x20}
  alert_rule_test:
  - eval_time: 16m
    alertname: JobFailureSpike
    exp_alerts:
    - exp_labels: {cluster: c, severity: critical}
      exp_annotations: {summary: Over half of the jobs ending on c are failing, runbook_url: docs/alerts.md#jobfailurespike}
  - eval_time: 2m
    alertname: JobFailureSpike
    exp_alerts: []
- name: a stalled manager fires until it is over
  interval: 1m
  input_series:
  - {series: 'jobtail_manager_stalled_since_timestamp_seconds{cluster="c",project="p",owner="alice",host="h",port="9123",reason="no_workers"}',
    values: 1x5 stale}
  alert_rule_test:
  - eval_time: 3m
    alertname: ManagerStalled
    exp_alerts:
    - exp_labels: {cluster: c, project: p, owner: alice, host: h, port: '9123', reason: no_workers, severity: warning}
      exp_annotations: {summary: 'Manager p of alice is stalled: no_workers', runbook_url: docs/alerts.md#managerstalled}
  - eval_time: 12m
    alertname: ManagerStalled
    exp_alerts: []
- name: a silent manager fires until it is heard
  interval: 1m
  input_series:
  - {series: 'jobtail_manager_silent_since_timestamp_seconds{cluster="c",project="p",owner="alice",host="h",port="9123"}', values: 1x5
      stale}
  alert_rule_test:
  - eval_time: 3m
    alertname: ManagerSilent
    exp_alerts:
    - exp_labels: {cluster: c, project: p, owner: alice, host: h, port: '9123', severity: warning}
      exp_annotations: {summary: Manager p of alice has gone silent with tasks left, runbook_url: docs/alerts.md#managersilent}
  - eval_time: 12m
    alertname: ManagerSilent
    exp_alerts: []
- name: losing half the pool fires while work remains; losing a few does not
  interval: 1m
  input_series:
  - {series: 'jobtail_manager_worker_events_total{cluster="c",project="p",owner="alice",host="h",port="9123",event="lost"}', values: 0x5
      2x9 14x9 24x9}
  - {series: 'jobtail_manager_workers{cluster="c",project="p",owner="alice",host="h",port="9123",state="connected"}', values: 20x5 18x9
      6x5 10x3 0x9}
  - {series: 'jobtail_manager_tasks{cluster="c",project="p",owner="alice",host="h",port="9123",state="waiting"}', values: 5x24 0x11}
  alert_rule_test:
  - eval_time: 8m
    alertname: WorkersLost
    exp_alerts: []
  - eval_time: 18m
    alertname: WorkersLost
    exp_alerts:
    - exp_labels: {cluster: c, project: p, owner: alice, host: h, port: '9123', severity: warning}
      exp_annotations: {summary: Manager p of alice lost half its workers in 5 minutes, runbook_url: docs/alerts.md#workerslost}
  - eval_time: 28m
    alertname: WorkersLost
    exp_alerts: []
- name: a source that stays down fires; a blip does not
  interval: 1m
  input_series:
  - {series: 'jobtail_source_up{cluster="c",source="s"}', values: 1 0 0 1 1 0x9}
  alert_rule_test:
  - eval_time: 4m
    alertname: SourceDown
    exp_alerts: []
  - eval_time: 11m
    alertname: SourceDown
    exp_alerts:
    - exp_labels: {cluster: c, source: s, severity: critical}
      exp_annotations: {summary: jobtail cannot read source s, runbook_url: docs/alerts.md#sourcedown}
- name: polls that stop finishing are stale
  interval: 1m
  input_series:
  - {series: 'jobtail_source_up{cluster="c",source="s"}', values: 1x40}
  - {series: 'jobtail_source_interval_seconds{cluster="c",source="s"}', values: 30x40}
  - {series: 'jobtail_source_last_success_timestamp_seconds{cluster="c",source="s"}', values: 0+60x10 600x30}
  alert_rule_test:
  - eval_time: 12m
    alertname: SourceStale
    exp_alerts: []
  - eval_time: 30m
    alertname: SourceStale
    exp_alerts:
    - exp_labels: {cluster: c, source: s, severity: warning}
      exp_annotations: {summary: Source s has stopped giving new snapshots, runbook_url: docs/alerts.md#sourcestale}
- name: captures that stop growing are stale
  interval: 1m
  input_series:
  - {series: 'jobtail_source_up{cluster="c",source="s"}', values: 1x80}
  - {series: 'jobtail_source_files{cluster="c",source="s"}', values: 1x80}
  - {series: 'jobtail_source_last_data_timestamp_seconds{cluster="c",source="s"}', values: '0x80'}
  alert_rule_test:
  - eval_time: 50m
    alertname: SourceStale
    exp_alerts: []
  - eval_time: 70m
    alertname: SourceStale
    exp_alerts:
    - exp_labels: {cluster: c, source: s, severity: warning}
      exp_annotations: {summary: Source s has stopped giving new snapshots, runbook_url: docs/alerts.md#sourcestale}
- name: a full disk fires
  interval: 1m
  input_series:
  - {series: 'jobtail_store_writable{instance="i"}', values: 1x3 0x9}
  alert_rule_test:
  - eval_time: 3m
    alertname: StoreUnwritable
    exp_alerts: []
  - eval_time: 8m
    alertname: StoreUnwritable
    exp_alerts:
    - exp_labels: {instance: i, severity: critical}
      exp_annotations: {summary: 'jobtail on i cannot write its store, and has paused', runbook_url: docs/alerts.md#storeunwritable}
- name: an outage fires; a restart does not
  interval: 1m
  input_series:
  - {series: 'up{job="jobtail"}', values: 1 0 1 1 0x9}
  alert_rule_test:
  - eval_time: 3m
    alertname: JobtailDown
    exp_alerts: []
  - eval_time: 10m
    alertname: JobtailDown
    exp_alerts:
    - exp_labels: {job: jobtail, severity: critical}
      exp_annotations: {summary: Prometheus cannot scrape jobtail, runbook_url: docs/alerts.md#jobtaildown}
