# Runs the complete stack on one machine: ./make-env.sh && docker compose up --build --detach
name: blockx

x-blockx: &blockx
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
    args:
      PYTHON_VERSION: ${PYTHON_VERSION:-3.11}
      PACKAGES: ${PACKAGES:-}
  init: true
  restart: unless-stopped
  # Longer than BLOCKX_SHUTDOWN_GRACE_MS, so that a stopping worker can requeue its unfinished tasks.
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings: &settings
  BLOCKX_TOKEN: ${BLOCKX_TOKEN:?run make-env.sh}
  BLOCKX_AMQP_URL: amqp://blockx:${RABBITMQ_PASSWORD:?run make-env.sh}@rabbitmq:5672/%2f
  BLOCKX_STORE: s3://blockx/fleet
  BLOCKX_ALLOW_PACKAGES: ${BLOCKX_ALLOW_PACKAGES:-}
  BLOCKX_SHUTDOWN_GRACE_MS: "10000"
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: blockx
  AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?run make-env.sh}
  AWS_EC2_METADATA_DISABLED: "true"

x-worker: &worker
  <<: *blockx
  environment:
    <<: *settings
    BLOCKX_URL: http://scheduler:8470
    BLOCKX_REDIS_URL: redis://:${REDIS_PASSWORD:?run make-env.sh}@redis:6379
  depends_on:
    scheduler: {condition: service_healthy}
    redis: {condition: service_started}

services:
  scheduler:
    <<: *blockx
    command: [scheduler, --listen, "0.0.0.0:8470"]
    environment: *settings
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["ledger:/var/lib/blockx"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/healthz')"]
      interval: 5s
      retries: 12
    depends_on:
      rabbitmq: {condition: service_healthy}
      minio: {condition: service_healthy}

  block-worker:
    <<: *worker
    command: [worker, --profile, block]

  bundle-worker:
    <<: *worker
    command: [worker, --profile, bundle]

  rabbitmq:
    image: rabbitmq:4.2
    # RabbitMQ names its data directory after the host name, so the host name must be stable.
    hostname: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: blockx
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?run make-env.sh}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 5s
      retries: 24

  redis:
    image: redis:8
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?run make-env.sh}
      - --save
      - ""
      - --maxmemory
      - 1gb
      - --maxmemory-policy
      - allkeys-lru

  minio:
    build: {context: ., dockerfile: minio.Dockerfile}
    restart: unless-stopped
    # In single-drive mode, MinIO treats each top-level directory as a bucket.
    command: [sh, -c, "mkdir -p /data/blockx && exec minio server /data --address :9000"]
    environment:
      MINIO_ROOT_USER: blockx
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?run make-env.sh}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["store:/data"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9000"]
      interval: 5s
      retries: 12

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make-env.sh}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/blockx.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/blockx.yaml:ro
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/blockx.yaml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/blockx.json:ro
      - grafana:/var/lib/grafana

volumes:
  grafana:
  ledger:
  prometheus:
  rabbitmq:
  store:
