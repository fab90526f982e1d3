# Prometheus alert rules. They take the servers of one `job` to be an owner and its standbys, so give each data
# directory a job of its own. docs/operating.md says what to do about each.
groups:
  - name: tailrace-server
    rules:
      - alert: TailraceNoOwner
        # A server that cannot be scraped has no series, so jobs are known by the series that they had.
        expr: group by (job) (last_over_time(tailrace_owner[1d])) unless on (job) tailrace_owner == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No server of {{ $labels.job }} is serving, so nothing is captured.

      - alert: TailraceAbsent
        expr: absent(tailrace_build_info)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Prometheus reaches no Tailrace server.

      - alert: TailraceSeveralOwners
        expr: sum by (job) (tailrace_owner) > 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} servers of {{ $labels.job }} act as the owner."

      - alert: TailraceServerDown
        expr: up == 0 and on (job, instance) last_over_time(tailrace_build_info[1d])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} does not answer."

  # These leave out `instance`, so that a failover does not make a new alert of an old one.
  - name: tailrace-capture
    rules:
      - alert: TailraceCaptureAborted
        expr: max by (job, capture) (tailrace_capture_status{status="aborted"}) == 1
        labels: { severity: critical }
        annotations:
          summary: Capture {{ $labels.capture }} has aborted. `tailrace capture show {{ $labels.capture }}` says why.

      - alert: TailraceCapturePaused
        expr: max by (job, capture, state) (tailrace_capture_state{state=~"paused_for_subscriber|paused_for_disk"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Capture {{ $labels.capture }} is {{ $labels.state }}, and its source has to keep the log.

      - alert: TailraceCaptureStalled
        # One that has waited for a missing log since its start has read no commit, and so has no lag.
        expr: |
          sum by (job, capture) (tailrace_capture_state{state=~"initializing|reconnecting|restricted"}) == 1
          or
          max by (job, capture) (
            tailrace_capture_state{state="waiting_for_log"} == 1
            unless on (job, capture) tailrace_capture_lag_seconds
          )
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Capture {{ $labels.capture }} is enabled, but reads nothing.

      - alert: TailraceCaptureLagging
        expr: |
          max by (job, capture) (tailrace_capture_lag_seconds) > 300
          and on (job, capture) tailrace_capture_status{status="enabled"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Capture {{ $labels.capture }} is {{ $value | humanizeDuration }} behind its source.

      - alert: TailraceCaptureDisabled
        expr: max by (job, capture) (tailrace_capture_status{status="disabled"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Capture {{ $labels.capture }} is stopped, and its source has to keep the log.

      - alert: TailraceChangesSkipped
        expr: |
          sum by (job, capture) (increase(tailrace_capture_changes_total{stage="skipped"}[15m])) > 0
          or
          sum by (job, capture) (increase(tailrace_capture_skipped_transactions_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Capture {{ $labels.capture }} has skipped changes, as its parameters allow.

      - alert: TailraceUnknownObject
        # It lasts through restarts, until a fresh snapshot is loaded.
        expr: max by (job, capture, object) (tailrace_capture_unknown_object_changes) > 0
        # A parallel statement can fill a segment some time before the dictionary lists it.
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: Capture {{ $labels.capture }} loses the rows of {{ $labels.object }}, which its dictionary does not list.

      - alert: TailraceCaptureWarnings
        expr: max by (job, capture) (tailrace_capture_warnings) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Capture {{ $labels.capture }} has warnings. `tailrace capture show {{ $labels.capture }}` lists them.

      - alert: TailraceQueueFilling
        expr: max by (job, capture) (tailrace_capture_queue_bytes / tailrace_capture_max_queue_bytes) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The queue of {{ $labels.capture }} is {{ $value | humanizePercentage }} full.

      - alert: TailraceLongTransaction
        expr: max by (job, capture) (tailrace_capture_oldest_transaction_age_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The source of {{ $labels.capture }} has had a transaction open for {{ $value | humanizeDuration }}.

      - alert: TailraceSlotHoldsWal
        # Keep it well below max_slot_wal_keep_size, at which the slot is lost.
        expr: max by (job, capture) (tailrace_capture_retained_log_bytes) > 10 * 2^30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The slot of {{ $labels.capture }} holds {{ $value | humanize1024 }}B of WAL.

  - name: tailrace-subscriber
    rules:
      - alert: TailraceSubscriberStuck
        expr: |
          max by (job, capture, subscriber) (
            min_over_time(tailrace_subscriber_backlog_bytes[15m]) > 0
            and changes(tailrace_subscriber_acknowledged_scn[15m]) == 0
            and tailrace_subscriber_backlog_bytes
            and tailrace_subscriber_backlog_bytes offset 15m
          )
        labels: { severity: warning }
        annotations:
          summary: Subscriber {{ $labels.subscriber }} of {{ $labels.capture }} has a backlog, and acknowledges nothing.

      - alert: TailraceSubscriberFailed
        expr: max by (job, capture, subscriber) (tailrace_subscriber_state{state="failed"}) == 1
        labels: { severity: critical }
        annotations:
          summary: Subscriber {{ $labels.subscriber }} has failed. `tailrace subscriber list {{ $labels.capture }}` says why.

      - alert: TailraceSubscriberStalled
        expr: max by (job, capture, subscriber) (tailrace_subscriber_state{state=~"blocked|retrying|silent"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Subscriber {{ $labels.subscriber }} of {{ $labels.capture }} waits for a lock or a connection, or is gone.

      - alert: TailraceSubscriberLagging
        # A first copy is expected to fall behind.
        expr: |
          max by (job, capture, subscriber) (tailrace_subscriber_lag_seconds) > 300
          unless max by (job, capture, subscriber) (tailrace_subscriber_state{state="copying"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Subscriber {{ $labels.subscriber }} of {{ $labels.capture }} is {{ $value | humanizeDuration }} behind.
