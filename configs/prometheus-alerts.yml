# Example alerts for Ferry. Name this file under rule_files, and scrape every site under the job "ferry".
# The times suit links that are usually up; lengthen them for sites that are meant to be offline.
groups:
  - name: ferry
    rules:
      - alert: FerryUnreachable
        expr: up{job="ferry"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Behind a broken link it may still be serving its clients."
      - alert: FerryNotReady
        expr: ferry_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no messages: its disk is full, failing, hung or at its limit, or its replicas have no quorum."
      - alert: FerryCriticalProblem
        expr: ferry_problems{severity="critical"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.code }}. 'ferry status' says what to do."
      - alert: FerryReplicaDown
        expr: ferry_replica_role{role="unreachable"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach replica {{ $labels.replica }}, so its site can lose fewer machines."
      - alert: FerryReplicaBehind
        expr: ferry_replica_lag_bytes > 64 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ $labels.replica }} of {{ $labels.instance }} is {{ $value | humanize1024 }}B behind its leader."
      - alert: FerryLeaderFlapping
        expr: changes(ferry_replica_term[1h]) > 5
        labels: {severity: warning}
        annotations:
          summary: "The replicas of {{ $labels.instance }} held over five elections in an hour."
      - alert: FerryLimitNear
        expr: ferry_limit_used_ratio > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its {{ $labels.limit }} limit."
      - alert: FerryLinkDown
        expr: ferry_link_up == 0 unless ferry_link_paused unless ferry_link_not_installed
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The link from {{ $labels.instance }} to {{ $labels.peer }} is down or stalled."
      - alert: FerryLinkFlapping
        expr: increase(ferry_link_drops_total[1h]) > 10
        labels: {severity: warning}
        annotations:
          summary: "The link from {{ $labels.instance }} to {{ $labels.peer }} went down over ten times in an hour."
      - alert: FerryBacklogOld
        expr: ferry_backlog_oldest_seconds > 3600 unless ferry_backlog_not_installed
        labels: {severity: warning}
        annotations:
          summary: "Messages from {{ $labels.instance }} to {{ $labels.to }} have waited {{ $value | humanizeDuration }}."
      - alert: FerryBacklogFilling
        expr: ferry_backlog_used_ratio > 0.25 and predict_linear(ferry_backlog_used_ratio[30m], 4 * 3600) >= 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The backlog from {{ $labels.instance }} to {{ $labels.to }} will reach its limit within four hours."
      - alert: FerryBacklogDropping
        expr: increase(ferry_backlog_trimmed_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A limit on the backlog from {{ $labels.instance }} to {{ $labels.to }} is removing messages."
      - alert: FerryMessagesLost
        expr: increase(ferry_lost_total[1h]) > 0 or increase(ferry_removed_total{reason="damaged"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A disk has lost messages for {{ $labels.instance }}. Run 'ferry audit'."
      - alert: FerryMessagesParked
        expr: ferry_parked_messages > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not place {{ $value }} messages. See 'ferry parked'."
      - alert: FerryParkedMessagesDropped
        expr: increase(ferry_parked_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is dropping messages that have nowhere to go. See 'ferry parked'."
      - alert: FerryQueueUnattended
        expr: ferry_queue_messages{state="ready"} > 1000 and ignoring (state) ferry_queue_consumers == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} at {{ $labels.instance }} has {{ $value }} messages and no consumer."
      - alert: FerryTopologyBehind
        expr: >
          ferry_topology_version * on (instance) group_left (network) ferry_info
          < on (network) group_left max by (network) (ferry_topology_version * on (instance) group_left (network) ferry_info)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is still on topology version {{ $value }}."
