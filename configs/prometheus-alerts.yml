# Example alerts for Ferry. Name this file under rule_files, and scrape /metrics/fleet at a hub under the job "ferry".
# You may scrape several hubs and all their replicas, because each rule merges what they say of a site.
# Give a site that is meant to be away an "offline" time in the topology. Give another network a job of its own.
groups:
  - name: ferry
    rules:
      - alert: FerryUnreachable
        expr: up{job="ferry"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: FerryFleetUnwatched
        expr: max(up{job="ferry"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No hub can be scraped, so no other alert can fire."
      - alert: FerryNotReady
        expr: max without (instance) (ferry_ready) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.site }} takes no messages: its disk is full, failing, hung or at its limit, or its replicas have no quorum."
      - alert: FerryCriticalProblem
        expr: >
          max without (instance) (ferry_problems{severity="critical"}) > 0
          unless on (job, site) max without (instance) (ferry_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.site }} has the problem {{ $labels.code }}. 'ferry status' says what to do."
      - alert: FerryLinkDown
        expr: max without (instance) (ferry_problems{severity="warning", code=~"link-down|site-unreachable"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} is out of reach, or has lost a link."
      - alert: FerryProblem
        expr: >
          max without (instance) (ferry_problems{severity="warning",
          code!~"link-(down|paused|capped)|site-unreachable|replica-(unreachable|behind)|limit-near|messages-parked|backlog-skipping"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} has the problem {{ $labels.code }}. 'ferry status' says what to do."
      - alert: FerryReportOld
        expr: >
          max without (instance) (ferry_site_up) == 1
          unless min without (instance) (ferry_report_age_seconds) < 2 * 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} is within reach and has not reported for two hours."
      - alert: FerryReplicaDown
        expr: max without (instance) (ferry_replica_role{role="unreachable"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} cannot reach replica {{ $labels.replica }}, so it can lose fewer machines."
      - alert: FerryReplicaBehind
        expr: max without (instance) (ferry_replica_lag_bytes) > 64 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ $labels.replica }} of {{ $labels.site }} is {{ $value | humanize1024 }}B behind its leader."
      - alert: FerryLeaderFlapping
        expr: max without (instance) (changes(ferry_replica_term[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: "The replicas of {{ $labels.site }} held over five elections in an hour."
      - alert: FerryLimitNear
        expr: max without (instance) (ferry_limit_used_ratio) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} uses {{ $value | humanizePercentage }} of its {{ $labels.limit }} limit."
      - alert: FerryDiskFilling
        expr: max without (instance) (ferry_disk_free_bytes < ferry_disk_bytes and predict_linear(ferry_disk_free_bytes[2h], 12 * 3600) < 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.site }} will be full within twelve hours."
      - alert: FerryLinkFlapping
        expr: >
          max without (instance) (increase(ferry_link_drops_total[1h])) > 10
          unless on (job, site) ferry_site_offline_seconds
          unless on (job, peer) label_replace(ferry_site_offline_seconds, "peer", "$1", "site", "(.+)")
        labels: {severity: warning}
        annotations:
          summary: "The link from {{ $labels.site }} to {{ $labels.peer }} went down over ten times in an hour."
      - alert: FerryBacklogOld
        expr: >
          max without (instance) (ferry_backlog_oldest_seconds > 3600 unless ferry_backlog_not_installed unless ferry_backlog_away)
          unless on (job, site) ferry_site_up == 0
          unless on (job, to) label_replace(ferry_site_up == 0, "to", "$1", "site", "(.+)")
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Messages from {{ $labels.site }} to {{ $labels.to }} have waited {{ $value | humanizeDuration }}, although both are within reach."
      - alert: FerryBacklogFilling
        expr: max without (instance) (ferry_backlog_used_ratio > 0.25 and predict_linear(ferry_backlog_used_ratio[30m], 4 * 3600) >= 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The backlog from {{ $labels.site }} to {{ $labels.to }} will reach its limit within four hours."
      - alert: FerryBacklogDropping
        expr: max without (instance) (increase(ferry_backlog_trimmed_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A limit on the backlog from {{ $labels.site }} to {{ $labels.to }} is removing messages."
      - alert: FerryMessagesLost
        expr: max without (instance) (increase(ferry_lost_total[1h]) > 0 or increase(ferry_removed_total{reason="damaged"}[1h]) > 0)
        labels: {severity: critical}
        annotations:
          summary: "A disk has lost messages for {{ $labels.site }}. Run 'ferry audit'."
      - alert: FerryMessagesUnrouted
        expr: max without (instance) (increase(ferry_unrouted_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages published at {{ $labels.site }} have nowhere to go. 'ferry explain' shows where a key leads."
      - alert: FerryMessagesParked
        expr: max without (instance) (ferry_parked_messages) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} could not place {{ $value }} messages. See 'ferry parked'."
      - alert: FerryParkedMessagesDropped
        expr: max without (instance) (increase(ferry_parked_dropped_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.site }} is dropping messages that have nowhere to go. See 'ferry parked'."
      - alert: FerryQueueUnattended
        expr: >
          max without (instance) (ferry_queue_messages{state="ready"} > 1000
          and ignoring (state) ferry_queue_consumers == 0 unless ignoring (state) ferry_queue_stream)
          unless on (job, site) ferry_site_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} at {{ $labels.site }} has {{ $value }} messages and no consumer."
      - alert: FerryTopologyBehind
        expr: >
          max without (instance) (ferry_topology_version) < on (job) group_left max by (job) (ferry_topology_version)
          and on (job, site) ferry_site_up == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} is within reach, and still on topology version {{ $value }}."
