# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: servepin_worker_quota_periods_total{name="ill", pid="1"}
        values: 0+600x20
      - series: servepin_worker_throttled_periods_total{name="ill", pid="1"}
        values: 0+300x20
      - series: servepin_worker_overlap_cpus{name="ill", pid="1"}
        values: 2+0x20
      - series: servepin_worker_drift{name="ill", pid="1"}
        values: 1+0x20
      # Brief trouble alerts nobody.
      - series: servepin_worker_quota_periods_total{name="well", pid="2"}
        values: 0+600x20
      - series: servepin_worker_throttled_periods_total{name="well", pid="2"}
        values: 0+6x20
      - series: servepin_worker_overlap_cpus{name="well", pid="2"}
        values: 0+0x17 2 2 2
      - series: servepin_worker_drift{name="well", pid="2"}
        values: 0+0x19 1
    alert_rule_test:
      - eval_time: 20m
        alertname: ServepinThrottled
        exp_alerts:
          - exp_labels: &ill { name: ill, pid: "1", severity: warning }
            exp_annotations:
              summary: ill is throttled in 50% of its periods
              fix: Run `servepin doctor 1`, or raise the CPU limit.
      - eval_time: 20m
        alertname: ServepinOverlap
        exp_alerts:
          - exp_labels: *ill
            exp_annotations:
              summary: ill shares 2 of its CPUs with another worker
              fix: Run fewer workers, or drop `cpus` options that overlap.
      - eval_time: 20m
        alertname: ServepinDrift
        exp_alerts:
          - exp_labels: *ill
            exp_annotations:
              summary: The threads of ill are not where the plan puts them
              fix: Run `servepin status`. Find what resets the masks, or restart the worker.
