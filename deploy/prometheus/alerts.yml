# Prometheus alerts for semel. Add this file to `rule_files`, and name the scrape job "semel", which the
# first rule expects. docs/reference/metrics.md describes the metrics.
#
# Where each host reports its own share of a metric, the rules add the shares with `sum`. Where every
# host reports the same number from the database, they use `max`. No rule relies on `increase` alone,
# because it misses what happened before a counter was first scraped.
groups:
  - name: semel
    rules:
      - alert: SemelDown
        expr: up{job="semel"} == 0 or absent(up{job="semel"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A host does not answer. Check that it runs, and that `listen` can be reached.

      - alert: SemelNotReady
        expr: semel_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is starting or cannot use the database. /readyz says which."

      - alert: SemelGroupPaused
        expr: max by (job, group) (semel_group_paused{reason="failures"}) == 1
        labels: { severity: critical }
        annotations:
          summary: "Most events of {{ $labels.group }} failed. See `semel dead list`."

      - alert: SemelGroupWaiting
        expr: max by (job, group, reason) (semel_group_paused{reason!="failures"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.group }} waits for {{ $labels.reason }}. The host's log says why."

      - alert: SemelGroupFallsBehind
        expr: >-
          sum by (job, group) (semel_lag_records) > 1000
          and sum by (job, group) (semel_lag_records) >= sum by (job, group) (semel_lag_records offset 5m)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is not catching up. Compare its handler and commit times."

      - alert: SemelEventsAreLate
        expr: histogram_quantile(0.99, sum by (job, group, le) (rate(semel_delay_seconds_bucket[5m]))) > 60
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Events of {{ $labels.group }} take over a minute from Kafka to the database."

      - alert: SemelDeadLetters
        expr: max by (job, group) (semel_failed_events{status="dead"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has dead letters. See `semel dead list`."

      - alert: SemelIdConflicts
        # This fires if the counter rose in the last 15 minutes. It also fires if the counter is above 0
        # and its group or its host started in that time.
        expr: >-
          sum by (job, group) (
            increase(semel_id_conflicts_total[15m]) > 0
            or (semel_id_conflicts_total > 0 unless last_over_time(semel_id_conflicts_total[1h] offset 15m))
            or (semel_id_conflicts_total > 0 and on (job, instance) time() - semel_start_time_seconds < 900)
          )
        labels: { severity: warning }
        annotations:
          summary: "A producer for {{ $labels.group }} reuses ids for other payloads. The log names them."

      - alert: SemelOffsetsJumped
        # The second half is for hosts that export only the count of incidents and not the time of the
        # last one, as version 0.1.0 does. It compares the count with that of an hour ago.
        expr: >-
          time() - max by (job, group) (semel_last_incident_time_seconds) < 3600
          or (
            max by (job, group) (semel_incidents_total) > 0
            unless max by (job, group) (semel_incidents_total) == max by (job, group) (semel_incidents_total offset 1h)
            unless max by (job, group) (semel_last_incident_time_seconds)
          )
        labels: { severity: warning }
        annotations:
          summary: "The offsets of {{ $labels.group }} jumped, and events may be lost. See `semel status`."

      - alert: SemelEffectsAppliedAgain
        expr: >-
          max by (job, group) (increase(semel_replay_applied_again_total[15m])) > 0
          or time() - max by (job, group) (semel_last_applied_again_time_seconds) < 900
        labels: { severity: info }
        annotations:
          summary: "A forced replay applies processed events of {{ $labels.group }} again."

      - alert: SemelPluginRefused
        expr: semel_plugins_refused > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not run a file of its plugins folder. See `semel status`."

      - alert: SemelRowsNotRemoved
        # Rows that are marked all the time are each overdue for a moment, so only a refusal or a
        # number that never falls counts.
        expr: >-
          max by (job, table) (semel_unremovable_rows) > 0
          or max by (job, table) (semel_overdue_rows) > 0 and max by (job, table) (resets(semel_overdue_rows[5m])) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Deleted rows of {{ $labels.table }} are past `remove_after`. See `semel status`."

      - alert: SemelOutboxIsLate
        expr: max by (job) (semel_outbox_backlog_age_seconds) > 60
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: An outbox row has waited for minutes. See `semel status`.

      - alert: SemelOutboxRowsFailed
        expr: max by (job) (semel_outbox_failed_rows) > 0
        labels: { severity: critical }
        annotations:
          summary: Outbox rows are FAILED, and hold back their aggregates. See `semel outbox failed`.
