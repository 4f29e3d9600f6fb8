# PostgreSQL, a Ray head, workers and the dashboard. See docs/cluster.md.
name: cdfsl-bench

x-node: &node
  # Each service has its own image from one build cache: several that build one tag at once can fail.
  build: .
  init: true
  restart: unless-stopped
  # Ray's object store and torch live in shared memory, of which Docker gives 64 MB.
  shm_size: 4gb
  volumes:
    - work:/work
    - ${CDFSL_DATA:-./data}:/data:ro

x-database: &database
  CDFSL_DB: postgresql://cdfsl@postgres/cdfsl
  # Apart from the URL, so that no character of it needs escaping.
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}

x-worker: &worker
  <<: *node
  command: [node, --address, "head:6379", --, --object-store-memory, "1000000000"]
  # Each container would otherwise count all of the host's cores as its own.
  cpus: ${CDFSL_WORKER_CPUS:-2}
  depends_on:
    head: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 52365), 5)"]
    interval: 10s
    start_period: 60s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: cdfsl
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cdfsl]
      interval: 5s
      start_period: 60s

  # Sweeps are started in this container. It takes no trials itself.
  head:
    <<: *node
    command: [node, --, --port, "6379", --num-cpus, "0", --dashboard-host, 0.0.0.0, --object-store-memory, "1000000000"]
    environment: *database
    depends_on:
      postgres: {condition: service_healthy}
    ports:
      - 127.0.0.1:8265:8265
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8265), 5)"]
      interval: 10s
      start_period: 60s

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  dashboard:
    <<: *node
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment: *database
    depends_on:
      postgres: {condition: service_healthy}
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health', timeout=5)"]
      interval: 10s
      start_period: 30s

volumes:
  postgres:
  work:
