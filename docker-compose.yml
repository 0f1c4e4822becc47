# Everything on one machine. From the host:
#   export EVENHAND_URL=http://127.0.0.1:9080
#   export EVENHAND_TOKEN=$(docker compose exec -T gateway evenhand token create admin --role operator)
# Or, without the gateway:
#   export EVENHAND_BUS=kafka://127.0.0.1:9092
#   export EVENHAND_DB=postgresql://evenhand:evenhand@127.0.0.1:5432/evenhand

x-evenhand: &evenhand
  build: .
  init: true
  restart: unless-stopped
  environment:
    EVENHAND_BUS: kafka://kafka:19092
    EVENHAND_DB: postgresql://evenhand:${POSTGRES_PASSWORD:-evenhand}@postgres/evenhand
    EVENHAND_LOG_FORMAT: json
    EVENHAND_METRICS_HOST: 0.0.0.0
    EVENHAND_METRICS_PORT: "9080"

x-ready: &ready
  test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9080/readyz')"]
  interval: 10s
  timeout: 5s
  start_period: 60s

x-scheduler: &scheduler
  <<: *evenhand
  command: [scheduler, --queues, /etc/evenhand/queues.yaml]
  healthcheck: *ready
  volumes:
    - ${EVENHAND_QUEUES:-./examples/queues.yaml}:/etc/evenhand/queues.yaml:ro
  depends_on:
    kafka: { condition: service_healthy }

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: evenhand
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-evenhand}
    healthcheck:
      # Over TCP, since the server that sets up a new volume already answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, evenhand]
      interval: 3s
      start_period: 60s

  migrate:
    <<: *evenhand
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  scheduler: *scheduler

  standby: *scheduler

  projector:
    <<: *evenhand
    command: [projector]
    healthcheck: *ready
    depends_on: &log-and-tables
      kafka: { condition: service_healthy }
      migrate: { condition: service_completed_successfully }

  feed:
    <<: *evenhand
    command: [feed]
    healthcheck: *ready
    depends_on:
      kafka: { condition: service_healthy }

  gateway:
    <<: *evenhand
    command: [gateway, --host, 0.0.0.0, --require-tokens]
    ports: ["127.0.0.1:9080:9080"]
    healthcheck: *ready
    depends_on: *log-and-tables

volumes:
  kafka:
  postgres:
