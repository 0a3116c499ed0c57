# MLflow on PostgreSQL, and a second database for studies:
#   POSTGRES_PASSWORD=... docker compose -f cluster/compose.yaml up
# MLflow has no login of its own, so the ports are on this host's loopback. From elsewhere, use an SSH tunnel,
# or a proxy with a login. MLflow answers 403 to any name but its own: give the one that clients use as MLFLOW_HOST.
services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: reidsearch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
      POSTGRES_DB: mlflow
    configs:
      - {source: studies, target: /docker-entrypoint-initdb.d/studies.sql}
    volumes: ["database:/var/lib/postgresql/data"]
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, reidsearch]
      interval: 5s
  mlflow:
    build: {context: .., dockerfile: cluster/Dockerfile}
    restart: unless-stopped
    command: >-
      mlflow server --host 0.0.0.0 --workers 1 --artifacts-destination /artifacts
      --backend-store-uri postgresql+psycopg2://reidsearch@postgres/mlflow
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
      MLFLOW_SERVER_ALLOWED_HOSTS: localhost:*,127.0.0.1:*,mlflow:*,${MLFLOW_HOST:-localhost},${MLFLOW_HOST:-localhost}:*
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: https://${MLFLOW_HOST:-localhost},http://${MLFLOW_HOST:-localhost}:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: ["artifacts:/artifacts"]
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
configs:
  studies:
    content: CREATE DATABASE studies;
volumes:
  database:
  artifacts:
