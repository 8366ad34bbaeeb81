# Prometheus rules for the chart and for Compose. They name no job, so they fit any scrape configuration.
groups:
  - name: lobby.gateways
    rules:
      - alert: LobbyNoGateways
        expr: absent(lobby_socket_limit)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway is reporting metrics.
          runbook: docs/runbook.md#lobbynogateways
      - alert: LobbyGatewayDown
        expr: up == 0 and on (namespace, job, instance) last_over_time(lobby_socket_limit[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Gateway {{ $labels.instance }} does not answer scrapes.
          runbook: docs/runbook.md#lobbygatewaydown
      - alert: LobbyGatewayRestarting
        expr: changes(process_start_time_seconds[15m]) > 2 and on (namespace, job, instance) last_over_time(lobby_socket_limit[15m])
        labels: {severity: warning}
        annotations:
          summary: Gateway {{ $labels.instance }} restarted {{ $value }} times in 15 minutes.
          runbook: docs/runbook.md#lobbygatewayrestarting
      - alert: LobbySocketsNearLimit
        expr: lobby_sockets / lobby_socket_limit > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Gateway {{ $labels.instance }} holds {{ $value | humanizePercentage }} of the sockets that it may.
          runbook: docs/runbook.md#lobbysocketsnearlimit
      - alert: LobbyRequestsFailing
        expr: |
          sum by (namespace, job) (rate(lobby_http_requests_total{status=~"5.."}[5m]))
            / sum by (namespace, job) (rate(lobby_http_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 5xx answer."
          runbook: docs/runbook.md#lobbyrequestsfailing
      - alert: LobbySlowReaders
        expr: sum by (namespace, job) (rate(lobby_closes_total{cause="too_slow"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sockets keep being closed because their hosts stop reading.
          runbook: docs/runbook.md#lobbyslowreaders

  - name: lobby.events
    rules:
      - alert: LobbyStoreFull
        # A status has no series before its first answer, which increase() would miss.
        expr: |
          sum by (namespace, job) (increase(lobby_events_total{outcome="store_full"}[5m])) > 0
            or sum by (namespace, job) (increase(lobby_http_requests_total{status="507"}[5m])) > 0
            or sum by (namespace, job) (lobby_http_requests_total{status="507"} unless lobby_http_requests_total offset 5m)
        labels: {severity: critical}
        annotations:
          summary: A store is full and refuses writes.
          runbook: docs/runbook.md#lobbystorefull
      - alert: LobbyEventsFailing
        expr: |
          sum by (namespace, job) (rate(lobby_events_total{outcome="failed"}[5m]))
            / sum by (namespace, job) (rate(lobby_events_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of events cannot be stored."
          runbook: docs/runbook.md#lobbyeventsfailing
      - alert: LobbyLogsUnavailable
        expr: sum by (namespace, job) (rate(lobby_closes_total{cause="log_unavailable"}[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Sockets keep being closed because their project's log is out of reach.
          runbook: docs/runbook.md#lobbylogsunavailable
      - alert: LobbyAppendsSlow
        expr: histogram_quantile(0.99, sum by (namespace, job, le) (rate(lobby_append_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One event in a hundred takes {{ $value | humanizeDuration }} or more to store.
          runbook: docs/runbook.md#lobbyappendsslow
      - alert: LobbyDeliveriesSlow
        expr: histogram_quantile(0.99, sum by (namespace, job, le) (rate(lobby_delivery_duration_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One delivery in a hundred takes {{ $value | humanizeDuration }} or more.
          runbook: docs/runbook.md#lobbydeliveriesslow

  - name: lobby.shards
    rules:
      - alert: LobbyShardDown
        expr: max by (namespace, job, shard, region) (lobby_shard_up{store="nats"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No gateway reaches the event logs of shard {{ $labels.shard }}.
          runbook: docs/runbook.md#lobbysharddown
      - alert: LobbyPresenceDown
        expr: max by (namespace, job, shard, region) (lobby_shard_up{store="redis"}) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No gateway reaches the Redis of shard {{ $labels.shard }}.
          runbook: docs/runbook.md#lobbypresencedown
      - alert: LobbyGatewayCutOff
        expr: lobby_shard_up == 0 and on (namespace, job, shard, store) lobby_shard_up == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Gateway {{ $labels.instance }} cannot reach {{ $labels.store }} of shard {{ $labels.shard }}, but others can.
          runbook: docs/runbook.md#lobbygatewaycutoff
      - alert: LobbyShardNearCapacity
        expr: max by (namespace, job, shard, region) (lobby_shard_streams / lobby_shard_capacity) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} has {{ $value | humanizePercentage }} of the awake logs that it is meant for.
          runbook: docs/runbook.md#lobbyshardnearcapacity
      - alert: LobbyShardMapsDiffer
        expr: max by (namespace, job) (lobby_shard_map_version) != min by (namespace, job) (lobby_shard_map_version)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some gateways have not reached version {{ $value }} of the shard map.
          runbook: docs/runbook.md#lobbyshardmapsdiffer
      - alert: LobbyMoveUnfinished
        expr: max by (namespace, job) (lobby_shard_moving) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Logs have been moving between shards for an hour.
          runbook: docs/runbook.md#lobbymoveunfinished
