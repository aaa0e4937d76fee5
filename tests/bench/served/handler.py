"""A TorchServe handler that answers with its process id and the config that it was given."""

import os


def handle(requests, context):
    answer = {"pid": os.getpid(), "note": context.model_yaml_config.get("note")}
    return [answer for _ in requests or ()]
