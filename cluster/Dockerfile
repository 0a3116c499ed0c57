# One image for Ray's head and workers, and for the MLflow server. From the checkout:
#   docker build -f cluster/Dockerfile -t reidsearch .
# torch's wheels bring CUDA, so a host needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim-bookworm

# torch.compile needs a compiler, and KubeRay's health checks need wget.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends g++ rsync wget && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY reidsearch reidsearch
COPY search_spaces search_spaces
RUN pip install --no-cache-dir --constraint constraints.txt '.[postgres]' \
    && useradd --create-home --uid 1000 ray \
    && mkdir /artifacts && chown ray /artifacts

USER 1000
WORKDIR /home/ray
# The bootstrap file stops Ray from querying the cloud's metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=""
