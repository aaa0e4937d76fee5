# Alert rules for `servepin status --prometheus`. See docs/monitoring.md.
groups:
  - name: servepin
    rules:
      - alert: ServepinThrottled
        expr: >
          rate(servepin_worker_throttled_periods_total[5m])
          / rate(servepin_worker_quota_periods_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} is throttled in {{ $value | humanizePercentage }} of its periods"
          fix: "Run `servepin doctor {{ $labels.pid }}`, or raise the CPU limit."

      - alert: ServepinOverlap
        expr: servepin_worker_overlap_cpus > 0
        for: 10m # longer than a rolling reload
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} shares {{ $value }} of its CPUs with another worker"
          fix: "Run fewer workers, or drop `cpus` options that overlap."

      - alert: ServepinDrift
        expr: servepin_worker_drift == 1
        for: 2m # a worker mends its own masks within a second
        labels:
          severity: warning
        annotations:
          summary: "The threads of {{ $labels.name }} are not where the plan puts them"
          fix: "Run `servepin status`. Find what resets the masks, or restart the worker."
