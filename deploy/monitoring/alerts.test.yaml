# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failover is no outage, but losing the second server is
    interval: 1m
    input_series:
      - series: tailrace_owner{job="cdc", instance="a"}
        values: 1x4 stale
      - series: tailrace_owner{job="cdc", instance="b"}
        values: 0x5 1x13 stale
      - series: tailrace_owner{job="other", instance="c"}
        values: 1x30
    alert_rule_test:
      - { alertname: TailraceNoOwner, eval_time: 8m, exp_alerts: [] }
      - { alertname: TailraceSeveralOwners, eval_time: 8m, exp_alerts: [] }
      - alertname: TailraceNoOwner
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical, job: cdc }
            exp_annotations:
              summary: No server of cdc is serving, so nothing is captured.

  - name: a standby that never takes over
    interval: 1m
    input_series:
      - series: tailrace_owner{job="cdc", instance="a"}
        values: 0x10
    alert_rule_test:
      - alertname: TailraceNoOwner
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: cdc }
            exp_annotations:
              summary: No server of cdc is serving, so nothing is captured.

  - name: two owners
    interval: 1m
    input_series:
      - series: tailrace_owner{job="cdc", instance="a"}
        values: 1x5
      - series: tailrace_owner{job="cdc", instance="b"}
        values: 1x5
    alert_rule_test:
      - alertname: TailraceSeveralOwners
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: cdc }
            exp_annotations:
              summary: 2 servers of cdc act as the owner.

  - name: a server stops answering, and other jobs are not our business
    interval: 1m
    input_series:
      - series: up{job="cdc", instance="a"}
        values: 1x4 0x20
      - series: tailrace_build_info{job="cdc", instance="a"}
        values: 1x4 stale
      - series: up{job="node", instance="a"}
        values: 0x25
    alert_rule_test:
      - { alertname: TailraceServerDown, eval_time: 8m, exp_alerts: [] }
      - { alertname: TailraceAbsent, eval_time: 8m, exp_alerts: [] }
      - alertname: TailraceServerDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, instance: a }
            exp_annotations:
              summary: a of cdc does not answer.
      - alertname: TailraceAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus reaches no Tailrace server.

  - name: an abort fires at once, and a stop after an hour
    interval: 1m
    input_series:
      - series: tailrace_capture_status{job="cdc", instance="a", capture="shop", status="aborted"}
        values: 0 0 1x70
      - series: tailrace_capture_status{job="cdc", instance="a", capture="old", status="disabled"}
        values: 1x70
      - series: tailrace_capture_status{job="cdc", instance="a", capture="shop", status="disabled"}
        values: 0x70
    alert_rule_test:
      - { alertname: TailraceCaptureAborted, eval_time: 1m, exp_alerts: [] }
      - alertname: TailraceCaptureAborted
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: cdc, capture: shop }
            exp_annotations:
              summary: Capture shop has aborted. `tailrace capture show shop` says why.
      - { alertname: TailraceCaptureDisabled, eval_time: 59m, exp_alerts: [] }
      - alertname: TailraceCaptureDisabled
        eval_time: 61m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: old }
            exp_annotations:
              summary: Capture old is stopped, and its source has to keep the log.

  - name: a queue fills, and capture pauses
    interval: 1m
    input_series:
      - series: tailrace_capture_queue_bytes{job="cdc", instance="a", capture="shop"}
        values: 50x4 90x9 100x10
      - series: tailrace_capture_max_queue_bytes{job="cdc", instance="a", capture="shop"}
        values: 100x25
      - series: tailrace_capture_state{job="cdc", instance="a", capture="shop", state="paused_for_subscriber"}
        values: 0x14 1x10
    alert_rule_test:
      - { alertname: TailraceQueueFilling, eval_time: 9m, exp_alerts: [] }
      - alertname: TailraceQueueFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: shop }
            exp_annotations:
              summary: The queue of shop is 90% full.
      - { alertname: TailraceCapturePaused, eval_time: 19m, exp_alerts: [] }
      - alertname: TailraceCapturePaused
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: critical, job: cdc, capture: shop, state: paused_for_subscriber }
            exp_annotations:
              summary: Capture shop is paused_for_subscriber, and its source has to keep the log.

  - name: retrying and a missing log are stalls, and an idle source is not
    interval: 1m
    input_series:
      - series: tailrace_capture_state{job="cdc", instance="a", capture="shop", state="reconnecting"}
        values: 1x4 0 1x9
      - series: tailrace_capture_state{job="cdc", instance="a", capture="shop", state="initializing"}
        values: 0x4 1 0x9
      - series: tailrace_capture_state{job="cdc", instance="a", capture="gap", state="waiting_for_log"}
        values: 1x15
      - series: tailrace_capture_state{job="cdc", instance="a", capture="idle", state="waiting_for_log"}
        values: 1x15
      - series: tailrace_capture_lag_seconds{job="cdc", instance="a", capture="idle"}
        values: 0x15
    alert_rule_test:
      - { alertname: TailraceCaptureStalled, eval_time: 9m, exp_alerts: [] }
      - alertname: TailraceCaptureStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, job: cdc, capture: gap }
            exp_annotations:
              summary: Capture gap is enabled, but reads nothing.
          - exp_labels: { severity: critical, job: cdc, capture: shop }
            exp_annotations:
              summary: Capture shop is enabled, but reads nothing.

  - name: lag counts through a failover, and only while enabled
    interval: 1m
    input_series:
      - series: tailrace_capture_lag_seconds{job="cdc", instance="a", capture="shop"}
        values: 600x4 stale
      - series: tailrace_capture_status{job="cdc", instance="a", capture="shop", status="enabled"}
        values: 1x4 stale
      - series: tailrace_capture_lag_seconds{job="cdc", instance="b", capture="shop"}
        values: _x5 600x10
      - series: tailrace_capture_status{job="cdc", instance="b", capture="shop", status="enabled"}
        values: _x5 1x10
      - series: tailrace_capture_lag_seconds{job="cdc", instance="a", capture="old"}
        values: 9000x15
      - series: tailrace_capture_status{job="cdc", instance="a", capture="old", status="enabled"}
        values: 0x15
    alert_rule_test:
      - { alertname: TailraceCaptureLagging, eval_time: 9m, exp_alerts: [] }
      - alertname: TailraceCaptureLagging
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: shop }
            exp_annotations:
              summary: Capture shop is 10m 0s behind its source.

  - name: skipping fires, and a counter that begins again does not
    interval: 1m
    input_series:
      - series: tailrace_capture_changes_total{job="cdc", instance="a", capture="shop", stage="skipped"}
        values: 0x4 3x30
      - series: tailrace_capture_skipped_transactions_total{job="cdc", instance="a", capture="erp"}
        values: 0x4 1x30
      - series: tailrace_capture_changes_total{job="cdc", instance="a", capture="restarted", stage="skipped"}
        values: 7x4 0x30
    alert_rule_test:
      - alertname: TailraceChangesSkipped
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: erp }
            exp_annotations:
              summary: Capture erp has skipped changes, as its parameters allow.
          - exp_labels: { severity: warning, job: cdc, capture: shop }
            exp_annotations:
              summary: Capture shop has skipped changes, as its parameters allow.
      - { alertname: TailraceChangesSkipped, eval_time: 25m, exp_alerts: [] }

  - name: an unknown object is named, unless the dictionary soon lists it
    interval: 1m
    input_series:
      - series: tailrace_capture_unknown_object_changes{job="cdc", instance="a", capture="shop", object="OBJECT_ID 7"}
        values: 3x30
      - series: tailrace_capture_unknown_object_changes{job="cdc", instance="a", capture="shop", object="DATA_OBJECT_ID 9"}
        values: 900x5 stale
    alert_rule_test:
      - { alertname: TailraceUnknownObject, eval_time: 5m, exp_alerts: [] }
      - alertname: TailraceUnknownObject
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, job: cdc, capture: shop, object: OBJECT_ID 7 }
            exp_annotations:
              summary: Capture shop loses the rows of OBJECT_ID 7, which its dictionary does not list.

  - name: what holds the source's log
    interval: 1m
    input_series:
      - series: tailrace_capture_oldest_transaction_age_seconds{job="cdc", instance="a", capture="erp"}
        values: 3000+60x30
      - series: tailrace_capture_retained_log_bytes{job="cdc", instance="a", capture="shop"}
        values: 1073741824x4 21474836480x25
      - series: tailrace_capture_warnings{job="cdc", instance="a", capture="shop"}
        values: 0x4 1x25
    alert_rule_test:
      - { alertname: TailraceLongTransaction, eval_time: 14m, exp_alerts: [] }
      - { alertname: TailraceSlotHoldsWal, eval_time: 14m, exp_alerts: [] }
      - { alertname: TailraceCaptureWarnings, eval_time: 14m, exp_alerts: [] }
      - alertname: TailraceLongTransaction
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: erp }
            exp_annotations:
              summary: The source of erp has had a transaction open for 1h 10m 0s.
      - alertname: TailraceSlotHoldsWal
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: shop }
            exp_annotations:
              summary: The slot of shop holds 20GiB of WAL.
      - alertname: TailraceCaptureWarnings
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: shop }
            exp_annotations:
              summary: Capture shop has warnings. `tailrace capture show shop` lists them.

  - name: only a subscriber with a backlog that does not move is stuck
    interval: 1m
    input_series:
      - series: tailrace_subscriber_backlog_bytes{job="cdc", instance="a", capture="shop", subscriber="stuck"}
        values: 100+100x30
      - series: tailrace_subscriber_acknowledged_scn{job="cdc", instance="a", capture="shop", subscriber="stuck"}
        values: 7x30
      - series: tailrace_subscriber_backlog_bytes{job="cdc", instance="a", capture="shop", subscriber="busy"}
        values: 5000x30
      - series: tailrace_subscriber_acknowledged_scn{job="cdc", instance="a", capture="shop", subscriber="busy"}
        values: 7+1x30
      - series: tailrace_subscriber_backlog_bytes{job="cdc", instance="a", capture="shop", subscriber="idle"}
        values: 0x30
      - series: tailrace_subscriber_acknowledged_scn{job="cdc", instance="a", capture="shop", subscriber="idle"}
        values: 7x30
      - series: tailrace_subscriber_backlog_bytes{job="cdc", instance="a", capture="shop", subscriber="deleted"}
        values: 100x17 stale
      - series: tailrace_subscriber_acknowledged_scn{job="cdc", instance="a", capture="shop", subscriber="deleted"}
        values: 7x17 stale
      - series: tailrace_subscriber_backlog_bytes{job="cdc", instance="a", capture="shop", subscriber="new"}
        values: _x15 100x15
      - series: tailrace_subscriber_acknowledged_scn{job="cdc", instance="a", capture="shop", subscriber="new"}
        values: _x15 0x15
    alert_rule_test:
      - { alertname: TailraceSubscriberStuck, eval_time: 10m, exp_alerts: [] }
      - alertname: TailraceSubscriberStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: shop, subscriber: stuck }
            exp_annotations:
              summary: Subscriber stuck of shop has a backlog, and acknowledges nothing.

  - name: what subscribers report
    interval: 1m
    input_series:
      - series: tailrace_subscriber_state{job="cdc", instance="a", capture="shop", subscriber="failed", state="failed"}
        values: 0x2 1x20
      - series: tailrace_subscriber_state{job="cdc", instance="a", capture="shop", subscriber="blocked", state="blocked"}
        values: 1x20
      - series: tailrace_subscriber_state{job="cdc", instance="a", capture="shop", subscriber="brief", state="retrying"}
        values: 1x2 0x20
      - series: tailrace_subscriber_lag_seconds{job="cdc", instance="a", capture="shop", subscriber="slow"}
        values: 600x20
      - series: tailrace_subscriber_state{job="cdc", instance="a", capture="shop", subscriber="slow", state="copying"}
        values: 0x20
      - series: tailrace_subscriber_lag_seconds{job="cdc", instance="a", capture="shop", subscriber="new"}
        values: 600x20
      - series: tailrace_subscriber_state{job="cdc", instance="a", capture="shop", subscriber="new", state="copying"}
        values: 1x20
      - series: tailrace_subscriber_lag_seconds{job="cdc", instance="a", capture="shop", subscriber="quick"}
        values: 2x20
    alert_rule_test:
      - { alertname: TailraceSubscriberFailed, eval_time: 2m, exp_alerts: [] }
      - alertname: TailraceSubscriberFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: cdc, capture: shop, subscriber: failed }
            exp_annotations:
              summary: Subscriber failed has failed. `tailrace subscriber list shop` says why.
      - { alertname: TailraceSubscriberStalled, eval_time: 4m, exp_alerts: [] }
      - alertname: TailraceSubscriberStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: shop, subscriber: blocked }
            exp_annotations:
              summary: Subscriber blocked of shop waits for a lock or a connection, or is gone.
      - { alertname: TailraceSubscriberLagging, eval_time: 9m, exp_alerts: [] }
      - alertname: TailraceSubscriberLagging
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: cdc, capture: shop, subscriber: slow }
            exp_annotations:
              summary: Subscriber slow of shop is 10m 0s behind.
