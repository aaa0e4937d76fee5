"""Stands in for the `vllm` command: prints its arguments and environment, then waits."""

import json
import os
import sys

print(json.dumps({"arguments": sys.argv[1:], "env": dict(os.environ)}), flush=True)
sys.stdin.read()
