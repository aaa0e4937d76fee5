"""The rows of the table of targets, and what each holds servepin to."""

from typing import NamedTuple


class Row(NamedTuple):
    """`torch` and `onnxruntime` have a target for each measure: a floor for a rate, else a cap.

    `against` is the peer that the ratio is to, or None for the best one.
    """

    title: str
    measures: tuple
    torch: tuple
    onnxruntime: tuple
    against: str = None

    def targets(self, server):
        if server in ("xgboost", "ctranslate2"):
            return (0.97,)
        return self.onnxruntime if server == "onnxruntime" else self.torch


_RATE, _LATENCY = ("rate",), ("mean", "p99")
# Loads on one model, which share one start of the servers.
LOADS = {
    "one-client": Row("one client", _RATE, (0.98,), (0.96,)),
    "saturated": Row("saturated", _RATE, (0.98,), (0.98,)),
    "poisson-15": Row("15% load", _LATENCY, (0.80, 1.0), (0.87, 1.1), "one-thread"),
    "poisson-40": Row("40% load", _LATENCY, (0.90, 1.05), (1.0, 1.05), "one-thread"),
    "bursts": Row("quiet spells and bursts", ("mean",), (0.90,), (0.95,)),
}
# Situations that each need servers of their own.
SITUATIONS = {
    "two-of-three": Row("any two of three workers busy", _RATE, (0.97,), (0.97,)),
    "separate-ledgers": Row("separate ledgers", _RATE, (0.97,), (0.97,)),
    "quota-1.5": Row("a quota of 1.5", _RATE, (0.97,), (0.97,)),
    "quota-1.9": Row("a quota of 1.9", _RATE, (0.97,), (0.97,)),
}
ROWS = {**LOADS, **SITUATIONS}
