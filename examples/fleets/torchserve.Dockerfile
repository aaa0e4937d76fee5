# From the root of a checkout:
#   docker build -f examples/fleets/torchserve.Dockerfile -t servepin-torchserve:0.2.0 .
FROM python:3.15-slim-trixie

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends default-jre-headless \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir torch==2.16.0 torchserve==0.12.0

WORKDIR /opt/servepin
COPY pyproject.toml README.md LICENSE ./
COPY core core
COPY plugins plugins
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[torchserve]" && useradd --create-home --uid 1000 server

# TorchServe writes its logs into the working directory.
WORKDIR /home/server
USER 1000
ENTRYPOINT ["servepin", "run", "--"]
CMD ["torchserve", "--start", "--foreground", "--ncs", "--disable-token-auth", \
     "--model-store", "/models", "--models", "all"]
