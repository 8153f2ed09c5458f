# Runs the order example with one Kafka node and PostgreSQL. It is meant for a laptop, and nothing is
# encrypted. docs/guides/installing.md has the commands.
name: semel

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      # This check creates the example's topic, so it passes once the broker is up and has the topic.
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic orders
      interval: 10s
      start_period: 1m

  postgres:
    image: postgres:15
    environment:
      POSTGRES_DB: shop
      POSTGRES_USER: app
      POSTGRES_PASSWORD: &password ${DATABASE_PASSWORD:?choose a password for the database}
    volumes:
      - ../../examples/orders/schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro
    healthcheck:
      # This check uses TCP, because the server listens there only after it has run the schema file.
      test: pg_isready --host 127.0.0.1 --username app --dbname shop
      interval: 2s
      start_period: 1m

  semel:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    environment:
      SEMEL_BROKERS: kafka:9092
      SEMEL_DATABASE: postgres://app@postgres/shop
      SEMEL_DATABASE_PASSWORD: *password
    ports:
      - 127.0.0.1:7363:7363
    volumes:
      - ../../plugins:/semel/plugins:ro
    depends_on:
      kafka:
        condition: service_healthy
      postgres:
        condition: service_healthy
    restart: on-failure
    stop_grace_period: 30s
