# A whole configuration. To add jobtail to a Prometheus that you have, copy the rule file and the job.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - jobtail.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # JobtailDown looks for this name. A scrape never reaches the scheduler, so any interval is harmless.
  - job_name: jobtail
    static_configs:
      - targets: ["127.0.0.1:19341"]
    # With [web] set in jobtail's configuration:
    # scheme: https
    # tls_config: {ca_file: jobtail.crt}
    # basic_auth: {username: prometheus, password_file: jobtail.password}
