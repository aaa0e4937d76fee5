# From the root of a checkout:
#   docker build -f examples/fleets/triton.Dockerfile -t servepin-triton:0.2.0 .
FROM nvcr.io/nvidia/tritonserver:26.12-py3

WORKDIR /opt/servepin
COPY pyproject.toml README.md LICENSE ./
COPY core core
COPY plugins plugins
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[triton,onnxruntime]" torch==2.16.0

WORKDIR /opt/tritonserver
USER 1000
ENTRYPOINT ["servepin", "run", "--"]
CMD ["tritonserver", "--model-repository=/models", \
     "--http-address=127.0.0.1", "--grpc-address=127.0.0.1", "--metrics-address=127.0.0.1"]
