# Prometheus alert rules for Evenhand. Name this file under `rule_files`, and change the thresholds to suit.
groups:
  - name: evenhand-services
    rules:
      - alert: EvenhandNotScraped
        expr: absent(evenhand_scheduler_leading)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler reports metrics.
          description: None runs, or none has --metrics-port.
      - alert: EvenhandNoLeader
        # The second half finds a partition whose schedulers have all gone.
        expr: |
          sum by (partition) (evenhand_scheduler_leading) < 1
          or (0 * count by (partition) (last_over_time(evenhand_scheduler_leading[1d]))
              unless count by (partition) (evenhand_scheduler_leading))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Nothing is being scheduled in partition {{ $labels.partition }}.
          description: Running work goes on, and commands wait in the log. Run `evenhand status`.
      - alert: EvenhandNoStandby
        expr: sum by (partition) (evenhand_scheduler_ready) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} has no standby scheduler.
          description: Start a second scheduler, or see why it is not ready at its /readyz.
      - alert: EvenhandLeaderFlapping
        expr: sum by (partition) (increase(evenhand_scheduler_takeovers_total[30m])) > 4
        labels: {severity: warning}
        annotations:
          summary: The leader of partition {{ $labels.partition }} keeps changing.
          description: The schedulers' logs say why each gave up.
      - alert: EvenhandCommandsBacklog
        expr: max by (partition) (evenhand_scheduler_lag and evenhand_scheduler_leading == 1) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Commands wait for the scheduler of partition {{ $labels.partition }}.
          description: They arrive faster than it decides, or Kafka is slow.
      - alert: EvenhandHistoryBehind
        expr: |
          min by (partition) (evenhand_projector_lag_seconds) > 60
          or (count by (partition) (evenhand_scheduler_leading) unless count by (partition) (evenhand_projector_writing))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The history of partition {{ $labels.partition }} is out of date.
          description: No projector runs, or it cannot keep up or reach its database. Scheduling is not affected.
      - alert: EvenhandFeedBehind
        expr: min by (partition) (evenhand_feed_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The feed of partition {{ $labels.partition }} is out of date.
          description: Its consumers hear of preemptions late.
      - alert: EvenhandGatewayWithoutDatabase
        expr: evenhand_gateway_database_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The gateway {{ $labels.instance }} cannot read its database.
          description: It does not learn of new or revoked tokens, and cannot answer the audit.
      - alert: EvenhandGatewayErrors
        expr: |
          sum by (instance) (rate(evenhand_http_requests_total{status=~"5.."}[5m]))
            / sum by (instance) (rate(evenhand_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gateway {{ $labels.instance }} fails more than 5% of its requests.
          description: Its log names each one.

  - name: evenhand-cluster
    rules:
      - alert: EvenhandOverdueReleases
        expr: max by (partition, queue) (evenhand_queue_overdue_releases) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Work in {{ $labels.queue }} was asked to stop, and is past its deadline.
          description: It keeps its resources. `evenhand get asks --state RELEASING` lists it.
      - alert: EvenhandNodesUnwell
        expr: |
          max by (partition) (evenhand_lapsed_nodes + evenhand_quarantined_nodes)
            / max by (partition) (evenhand_nodes) >= 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the nodes of partition {{ $labels.partition }} are lapsed or in quarantine.
          description: "`evenhand get nodes` shows which."
      - alert: EvenhandGuaranteeUnmet
        expr: |
          max by (partition, queue, resource) (
            evenhand_queue_used < evenhand_queue_guaranteed and evenhand_queue_demand > 0
          )
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.queue }} waits for {{ $labels.resource }}, and has less than its guarantee."
          description: Its jobs may be larger than what is left of it. `evenhand why KEY` tells.
      - alert: EvenhandLongWait
        expr: max by (partition, queue) (evenhand_queue_oldest_wait_seconds) > 86400
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A job in {{ $labels.queue }} has waited for over a day.
          description: "`evenhand get asks --state WAITING` lists the oldest first, each with its reason."
