# From the root of a checkout:
#   docker build -f examples/fleets/ovms.Dockerfile -t servepin-ovms:0.2.0 .
FROM openvino/model_server:2026.5

USER 0
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/servepin
COPY pyproject.toml README.md LICENSE ./
COPY core core
COPY plugins plugins
# The same OpenVINO as the server's, whose libraries are on this image's search path.
# hadolint ignore=DL3013
RUN python3 -m venv venv \
    && venv/bin/pip install --no-cache-dir ".[ovms]" openvino==2026.5.0 \
    && ln -s /opt/servepin/venv/bin/servepin /opt/servepin/venv/bin/ovms-gen-config /usr/local/bin/

USER 1000
ENTRYPOINT ["servepin", "run", "--"]
CMD ["/ovms/bin/ovms", "--config_path", "/models/config.json", \
     "--rest_port", "8000", "--rest_bind_address", "127.0.0.1"]
