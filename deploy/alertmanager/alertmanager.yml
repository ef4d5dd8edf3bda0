# A whole configuration. To add jobtail to an Alertmanager that you have, copy the route's settings.
route:
  receiver: jobtail
  # One notification for each job, manager or source.
  group_by: [alertname, cluster, job_id, project, owner, port, source]
  group_wait: 10s
  group_interval: 1m
  # Longer than the 15 minutes for which a job's alert fires, so that an end is told once.
  repeat_interval: 12h

receivers:
  - name: jobtail
    webhook_configs:
      - url: http://127.0.0.1:5001/
        # A cancelled job does not get better.
        send_resolved: false
