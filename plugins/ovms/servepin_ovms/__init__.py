"""servepin for OpenVINO Model Server: `ovms-gen-config`, and the hooks of `check` and `run`."""
