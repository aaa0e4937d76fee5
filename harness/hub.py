"""Settings for downloads from Hugging Face."""

import os

MAX_TIMEOUT_SECONDS = 86_400


def configure_hub():
    """Turn telemetry off and cap the timeouts. Call it before huggingface_hub is imported.

    Its HTTP client passes a timeout to epoll, which raises OverflowError past 2**31 ms.
    """
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        value = os.environ.get(name, "")
        if value.isdecimal() and int(value) > MAX_TIMEOUT_SECONDS:
            os.environ[name] = str(MAX_TIMEOUT_SECONDS)
