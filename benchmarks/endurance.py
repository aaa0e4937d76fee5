"""Growth over a long life, and the cost of a join: `python -m benchmarks.endurance`.

Prints JSON. Fails if anything grew, or if ten times the workers cost over ten times the time.
"""

import json
import sys

from harness.faults.endurance import crowd, in_subprocess, long_life


def measure():
    few, many = (in_subprocess(crowd, workers, 15) for workers in (20, 200))
    return {
        "long_life": in_subprocess(long_life, 100_000, 1000),
        "crowds": [few, many],
        "join_ratio": round(many["join_s"] / few["join_s"], 2),
        "all_at_once_ratio": round(many["all_at_once_s"] / few["all_at_once_s"], 2),
        "join_cpu_ratio": round(many["join_cpu_s"] / few["join_cpu_s"], 2),
    }


if __name__ == "__main__":
    result = measure()
    print(json.dumps(result, indent=2))
    sys.exit(bool(result["long_life"]["grown"] or result["join_ratio"] > 10))
