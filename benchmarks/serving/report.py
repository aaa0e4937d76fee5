"""Results as Markdown: each row in detail, and the table of targets."""

from benchmarks.serving.settings import OURS
from benchmarks.serving.targets import ROWS
from benchmarks.serving.turns import speed
from benchmarks.tables import print_table
from servepin._bench.load.paired import measure, ratio

PRECISION = 0.03  # the half-width wanted of an interval, for rates and means
_WIDE_MARK = "†"


def reference(result):
    """The peer that the row's ratios are to."""
    row = ROWS[result.row]
    peers = [name for name in result.turns if name not in result.ours]
    return row.against or max(peers, key=lambda name: speed(result.turns[name], row.measures[0]))


def _title(result):
    return f"{ROWS[result.row].title}: {result.server}, {result.model}, {result.cores} cores"


def _figures(turns):
    if any(turn.overloaded for turn in turns):
        return ["overloaded", "", "", "", ""]
    latencies = (f"{1000 * measure(turns, name):.1f}" for name in ("mean", "p50", "p99"))
    return [f"{measure(turns, 'rate'):.1f}", *latencies, sum(len(t.latencies) for t in turns)]


def print_details(result):
    """Every setting's figures. A peer that left after the first rounds has no ratio."""
    measures, against = ROWS[result.row].measures, reference(result)
    lines = []
    for name, turns in result.turns.items():
        ratios = [
            1 if name == against else ratio(turns, result.turns[against], m) for m in measures
        ]
        lines.append([name, *_figures(turns), *ratios])
    lines += [
        [f"{name} (first rounds)", *_figures(turns), *[""] * len(measures)]
        for name, turns in result.first_rounds.items()
    ]
    header = ["setting", "requests/s", "mean, ms", "p50, ms", "p99, ms", "n"]
    header += [f"{name} to {against}" for name in measures]
    print_table(f"{_title(result)}, {len(result.turns[OURS])} rounds", header, lines)
    _print_warnings([result])


def verdict(found, name, target):
    """A miss goes by the ratio itself. Where the interval holds the target, that is said."""
    met = found.value >= target if name == "rate" else found.value <= target
    unsure = ", within the noise" if found.low <= target <= found.high else ""
    return f"met{unsure}" if met else f"**missed**{unsure}"


def print_targets(results):
    lines = []
    for result in sorted(results, key=lambda result: list(ROWS).index(result.row)):
        row, against = ROWS[result.row], reference(result)
        for name, target in zip(row.measures, row.targets(result.server)):
            found = ratio(result.turns[OURS], result.turns[against], name)
            wide = name != "p99" and not found.high - found.low <= 2 * PRECISION * found.value
            lines.append(
                [
                    *(row.title, result.server, result.model, f"{name} to {against}"),
                    f"{found} {_WIDE_MARK}" if wide else found,
                    f"{'≥' if name == 'rate' else '≤'} {target:.2f}",
                    verdict(found, name, target),
                ]
            )
    header = ["situation", "server", "model", "ratio", "servepin (95% interval)", "target", ""]
    print_table("Targets", header, lines)
    misses = sum("missed" in line[-1] for line in lines)
    print(f"{misses} of {len(lines)} targets are missed.")
    if any(_WIDE_MARK in str(line[4]) for line in lines):
        print(f"{_WIDE_MARK} The interval is wider than ±{PRECISION:.0%}: give more --seconds.")
    _print_warnings(results)


def _print_warnings(results):
    for result in results:
        for warning in dict.fromkeys(result.warnings):
            print(f"**Warning** ({_title(result)}): {warning}.\n", flush=True)
