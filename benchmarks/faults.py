"""A seeded run of faults under load: `python -m benchmarks.faults`.

Prints JSON. Fails if a request failed, hung or had another answer than under SERVEPIN_DISABLE=1, or
if a plan took more than 2 s to be right again. `not_run` lists the kinds that need more rights.
"""

import argparse
import json
import statistics
import sys

from harness.faults import campaign
from harness.faults.kinds import KINDS

RECOVERY_SECONDS = 2.0


def summary(rows):
    recoveries = [row["recovery"] for row in rows]
    return {
        "faults": len(rows),
        "requests": sum(row["requests"] for row in rows),
        "errors": [f"{row['kind']}: {row['error']}" for row in rows if row["error"]],
        "late": sum(seconds > RECOVERY_SECONDS for seconds in recoveries),
        "median_recovery_s": round(statistics.median(recoveries), 3),
        "worst_recovery_s": round(max(recoveries), 3),
        "slowest_request_s": round(max(row["slowest"] for row in rows), 3),
    }


def measure(faults=1000, lanes=10, seed=1, kinds=None):
    rows = campaign.run(faults, lanes, seed, kinds)
    not_run = sorted({kind.__name__ for kind in KINDS} - set(campaign.possible_kinds()))
    kinds = sorted({row["kind"] for row in rows})
    by_kind = {kind: summary([row for row in rows if row["kind"] == kind]) for kind in kinds}
    return {"seed": seed, **summary(rows), "not_run": not_run, "kinds": by_kind}


def main():
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--faults", type=int)
    parser.add_argument("--lanes", type=int, help="how many ledgers run side by side")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--kinds", nargs="+", choices=[kind.__name__ for kind in KINDS])
    result = measure(**vars(parser.parse_args()))
    print(json.dumps(result, indent=2))
    sys.exit(bool(result["errors"] or result["late"]))


if __name__ == "__main__":
    main()
