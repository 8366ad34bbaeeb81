# A sharded cluster on one machine, for trying Lobby and for load tests. See docs/compose.md.
name: lobby

x-lobby: &lobby
  image: ${LOBBY_IMAGE:-lobby:local}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-secret: &secret
  LOBBY_SECRET: ${LOBBY_SECRET:-local-secret}

x-checks: &checks
  interval: 3s
  timeout: 3s
  start_period: 60s

x-nats: &nats
  image: ${NATS_IMAGE:-nats:2.15.1-alpine}
  restart: unless-stopped
  healthcheck:
    <<: *checks
    test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8222/healthz?js-server-only=true"]

x-redis: &redis
  image: ${REDIS_IMAGE:-redis:8.2.9-alpine}
  restart: unless-stopped
  # Presence must never reach a disk. Gateways refill a Redis that restarts.
  command: [redis-server, --save, "", --appendonly, "no", --protected-mode, "no"]
  healthcheck:
    <<: *checks
    test: [CMD, redis-cli, -e, ping]

services:
  haproxy:
    image: ${HAPROXY_IMAGE:-haproxy:3.2.4-alpine}
    restart: unless-stopped
    command: [haproxy, -f, /etc/lobby/haproxy.cfg]
    volumes: ["./charts/compose:/etc/lobby:ro"]
    ports:
      - 127.0.0.1:${LOBBY_PORT:-8787}:8787
      - 127.0.0.1:${LOBBY_ADMIN_PORT:-9787}:9787
    # The image's own signal waits for every socket to end, which they never do.
    stop_signal: SIGTERM
    depends_on:
      gateway: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8404/ready"]

  gateway:
    <<: *lobby
    build:
      context: .
      args: [RUST_IMAGE, BUSYBOX_IMAGE]
    restart: unless-stopped
    deploy:
      replicas: ${GATEWAYS:-3}
    environment:
      <<: *secret
      LOBBY_CONFIG: /etc/lobby/shards.toml
      LOBBY_LOG_FORMAT: json
      # Those without a value are passed on when they are set.
      LOBBY_LOG:
      LOBBY_ADMIN_SECRET:
      LOBBY_TOKEN_KEY:
      LOBBY_SLEEP_AFTER:
      OTEL_EXPORTER_OTLP_ENDPOINT:
      OTEL_TRACES_SAMPLER:
      OTEL_TRACES_SAMPLER_ARG:
    volumes: ["./charts/compose:/etc/lobby:ro"]
    # `lobby import` copies its standard input to a temporary file.
    tmpfs: ["/tmp:uid=65532,gid=65532"]
    # Longer than the drain of 10 s.
    stop_grace_period: 20s
    # A gateway waits for its stores by itself. This makes `run load` start them too.
    depends_on: [west-nats-1, west-nats-2, west-nats-3, west-redis, east-nats, east-redis]

  west-nats-1:
    <<: *nats
    command: [nats-server, --config, /etc/lobby/nats-cluster.conf, --name, west-nats-1]
    volumes: ["./charts/compose:/etc/lobby:ro", "west-nats-1:/data"]
  west-nats-2:
    <<: *nats
    command: [nats-server, --config, /etc/lobby/nats-cluster.conf, --name, west-nats-2]
    volumes: ["./charts/compose:/etc/lobby:ro", "west-nats-2:/data"]
  west-nats-3:
    <<: *nats
    command: [nats-server, --config, /etc/lobby/nats-cluster.conf, --name, west-nats-3]
    volumes: ["./charts/compose:/etc/lobby:ro", "west-nats-3:/data"]
  west-redis: *redis

  east-nats:
    <<: *nats
    command: [nats-server, --config, /etc/lobby/nats.conf, --name, east-nats]
    volumes: ["./charts/compose:/etc/lobby:ro", "east-nats:/data"]
  east-redis: *redis

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    command: [--config.file=/etc/lobby/prometheus.yml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./charts/compose:/etc/lobby:ro
      - ./charts/lobby/alerts:/etc/lobby-alerts:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.0.2}
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/lobby-dashboards/overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./charts/compose/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./charts/compose/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./charts/lobby/dashboards:/etc/lobby-dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    depends_on: [prometheus]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  load:
    <<: *lobby
    profiles: [load]
    entrypoint: [lobby, load, --report, /reports/load.html]
    command: [mix, --duration, 60s]
    environment:
      <<: *secret
      LOBBY_URL: http://haproxy:8787
      LOBBY_ADMIN_SECRET:
    volumes: ["${LOAD_REPORTS:-./reports}:/reports"]
    # The folder may belong to Docker, which makes it as root, or to you. Only root can write to both.
    user: ${LOAD_USER:-0:0}
    cap_add: [DAC_OVERRIDE]
    healthcheck: {disable: true}
    depends_on:
      haproxy: {condition: service_healthy}
      prometheus: {condition: service_started}

volumes:
  west-nats-1:
  west-nats-2:
  west-nats-3:
  east-nats:
  prometheus:
  grafana:
