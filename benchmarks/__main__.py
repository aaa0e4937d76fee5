"""servepin beside every hand setting, on real servers. Run it on a quiet machine.

Without flags it measures the whole table of targets, in about 20 minutes on two cores: the five
loads on TorchServe, Triton and ONNX Runtime with both models; the four situations with MiniLM, on
an exported module in plain processes and on ONNX Runtime; and XGBoost and CTranslate2, saturated.
A flag that chooses may be repeated, or given a list with commas.
"""

import argparse
import importlib.util
import os
import signal
import sys
import time

from benchmarks.serving import report, results, rows
from benchmarks.serving.deployment import SERVERS
from benchmarks.serving.models import Model
from benchmarks.serving.settings import PEERS
from benchmarks.serving.targets import LOADS, ROWS, SITUATIONS
from benchmarks.tables import progress
from harness.cgroups import NoCgroups

MODELS = ("minilm", "resnet50")
# These have one model each, and only the row `saturated`.
_OTHER_RUNTIMES = {"xgboost": Model("trees"), "ctranslate2": Model("minilm")}
_SERVERS_FOR_LOADS = ("torchserve", "triton", "onnxruntime", *_OTHER_RUNTIMES)
_SERVERS_FOR_SITUATIONS = ("exported", "onnxruntime")


def _variant(text):
    name, *settings = text.split()
    return name, tuple(tuple(setting.split("=", 1)) for setting in settings)


def _parser():
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="peers:\n" + "\n".join(f"  {name:12}{text}" for name, text in PEERS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def chooses(flag, choices):
        def split(text):
            if unknown := set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"{unknown.pop()!r} is none of {list(choices)}")
            return text.split(",")

        parser.add_argument(flag, action="extend", type=split, default=[], help=", ".join(choices))

    for flag, choices in (("--row", ROWS), ("--server", SERVERS), ("--model", MODELS)):
        chooses(flag, choices)
    chooses("--peer", PEERS)
    for name, text in {
        "workers": "of one model",
        "seconds": "under load, for each row",
        "turn": "seconds that a closed-loop turn measures",
        "settle": "seconds of load for servepin's workers to find their shares",
    }.items():
        default = rows.Options._field_defaults[name]
        parser.add_argument(
            f"--{name}", type=type(default), default=default, help=f"{text} (default {default})"
        )
    add = parser.add_argument
    add("--all-peers", action="store_true", help="keep every peer in every round")
    add("--random-weights", action="store_true", help="build the models from torch alone")
    also = "one more servepin, with these variables, such as 'no-loans SERVEPIN_LEND=0'"
    add("--also", action="append", type=_variant, default=[], metavar="'NAME A=B ...'", help=also)
    add("--save", metavar="FILE.json", help="keep every turn, written after each row")
    add("--show", nargs="+", metavar="FILE.json", help="measure nothing: print saved runs, pooled")
    return parser


def _measured(flags):
    """Yields each row's result as it finishes."""
    options = rows.Options(
        *(flags.workers, flags.seconds, flags.turn, flags.settle),
        *(tuple(flags.peer), flags.all_peers, tuple(flags.also)),
    )
    wanted = flags.row or ROWS

    def models(default):
        return [Model(name, flags.random_weights) for name in flags.model or default]

    loads = [row for row in LOADS if row in wanted]
    for server in (flags.server or _SERVERS_FOR_LOADS) if loads else ():
        if server not in _OTHER_RUNTIMES:
            for model in models(MODELS):
                yield from rows.measure_loads(server, model, loads, options)
        elif importlib.util.find_spec(server) is None:
            progress(f"no row for {server}, which is not installed")
        elif "saturated" in loads:
            yield from rows.measure_loads(server, _OTHER_RUNTIMES[server], ["saturated"], options)
    servers = [s for s in flags.server or _SERVERS_FOR_SITUATIONS if s not in _OTHER_RUNTIMES]
    for row in (row for row in SITUATIONS if row in wanted):
        for server, model in ((s, m) for s in servers for m in models(MODELS[:1])):
            try:
                yield rows.measure_situation(server, model, row, options)
            except NoCgroups as error:
                progress(f"no row {row}: {error}")


def main():
    flags = _parser().parse_args()
    if flags.show:
        saved = results.load(flags.show)
        for result in saved:
            report.print_details(result)
        report.print_targets(saved)
        return
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)  # so that the servers are stopped
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY"):
        if os.environ.pop(name, None):
            progress(f"{name} is unset, since it would hold for every setting")
    finished, began, measuring = [], time.monotonic(), _measured(flags)
    try:
        for result in measuring:
            finished.append(result)
            report.print_details(result)
            progress(f"{len(finished)} rows in {time.monotonic() - began:.0f} s")
            if flags.save:
                results.save(finished, flags.save)
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    finally:
        measuring.close()
        report.print_targets(finished)


if __name__ == "__main__":
    main()
