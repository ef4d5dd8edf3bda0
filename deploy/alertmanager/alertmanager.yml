# A whole configuration. To add jobtail to an Alertmanager that you have, see docs/install.md.
route:
  receiver: operators
  # One message for each owner and incident, however many jobs or nodes it takes in.
  group_by: [cluster, user, incident]
  # Two evaluations of the rules, so that an alert that inhibits another has time to come.
  group_wait: 30s
  # Under the 15 minutes for which a job's alert fires, or a later failure could be lost.
  group_interval: 5m
  # Over those 15 minutes, so that an end is told once.
  repeat_interval: 12h
  routes:
    # To hear no more of cancelling one's own jobs, uncomment the next line.
    # - {matchers: ['cause=~"cancelled|cancelled_by_owner"'], receiver: nobody}
    - matchers: ['audience="owner"']
      receiver: owners
    # Each kind of alert has a group of its own, so that one which was just sent does not hold up another.
    - matchers: ['audience="operator"']
      group_by: [cluster, incident, alertname]
      routes:
        # To send a health check's drains elsewhere, uncomment the next line and name a receiver.
        # - {matchers: ['alertname="NodeDrained"', 'reason=~"NHC:.*"'], receiver: nobody}
        - matchers: ['alertname="NodeDown"']
          group_interval: 1m

receivers:
  # Each message has one owner, in groupLabels.user. docs/alerts.md shows how to mail them.
  - name: owners
    webhook_configs:
      - url: http://127.0.0.1:5001/owners
        # A failed job does not get better.
        send_resolved: false
  - name: operators
    webhook_configs:
      - url: http://127.0.0.1:5001/operators
  - name: nobody

inhibit_rules:
  # A node that is down silences the pages about its jobs, and all else about itself.
  - source_matchers: ['alertname="NodeDown"']
    target_matchers: ['alertname=~"JobsStuckOnNode|NodeDrained|NodeSuspect"']
    equal: [cluster, node]
  - source_matchers: ['alertname="NodeDown"']
    target_matchers: ['alertname="JobStalled"', 'reason="node_not_responding"']
    equal: [cluster]
  - source_matchers: ['alertname="NodeDown"']
    target_matchers: ['alertname="JobFailureSpike"', 'kind="node"']
    equal: [cluster]
  # A drained node takes no more jobs, and Slurm drains one whose jobs it cannot kill.
  - source_matchers: ['alertname="NodeDrained"']
    target_matchers: ['alertname=~"JobsStuckOnNode|NodeSuspect"']
    equal: [cluster, node]
  # A node that flaps is told of once, not at each outage.
  - source_matchers: ['alertname="NodeFlapping"']
    target_matchers: ['alertname=~"NodeDown|NodeDrained"']
    equal: [cluster, node]

  # A source that is down silences its stalls, which may be over by now.
  - source_matchers: ['alertname="SourceDown"']
    target_matchers: ['alertname=~"JobStalled|SourceStale"']
    equal: [cluster, source]
  - source_matchers: ['alertname=~"SourceDown|AccountingDown"']
    target_matchers: ['alertname="AccountingBehind"']
    equal: [cluster]

  # A job that leaves its GPUs idle, and then its CPUs too, is told of once.
  - source_matchers: ['alertname="JobStalled"', 'reason="idle_gpus"']
    target_matchers: ['alertname="JobStalled"', 'reason="no_progress"', 'job_id!="(other)"']
    equal: [cluster, job_id]
  # Many like stalls are one incident. Without this, each job that took a named one's place would be a message.
  - source_matchers: ['alertname=~"JobStalled|JobWaitsOnOwnLimit"', 'job_id="(other)"']
    target_matchers: ['alertname=~"JobStalled|JobWaitsOnOwnLimit"', 'job_id!="(other)"']
    equal: [alertname, cluster, user, reason]
