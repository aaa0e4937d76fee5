"""Measuring rows: which settings start, which load they get, and which peers go on."""

import itertools
from typing import NamedTuple

from benchmarks.serving import loads, settings
from benchmarks.serving.deployment import Layout, deployed
from benchmarks.serving.results import Result
from benchmarks.serving.settings import OURS, Setting, cores
from benchmarks.serving.targets import ROWS
from benchmarks.serving.turns import finalists, keep_busy, take_turns
from servepin._bench.load.paired import measure

_FIRST_ROUNDS_SHARE = 0.25  # of a row's seconds
_POISSON_SHARES = {"poisson-15": 0.15, "poisson-40": 0.40}
# The peers that are expected to win. They stay in every round, however the first rounds went.
_FAVOURITES = {
    **dict.fromkeys(ROWS, ("one-thread", "split")),
    "one-client": ("wide",),
    "bursts": ("one-thread", "split", "wide"),
    "quota-1.5": ("one-thread", "wide", "passive"),
    "quota-1.9": ("one-thread", "wide", "passive"),
}


class Options(NamedTuple):
    """The flags of `python -m benchmarks`. `also` maps a name to more variables for servepin."""

    workers: int = 2
    seconds: float = 15.0
    turn: float = 0.3
    settle: float = 4.0
    peers: tuple = ()
    all_peers: bool = False
    also: tuple = ()


class _Contest:
    """One model on one server, with every setting running."""

    def __init__(self, server, model, running, options):
        self.server, self.model, self.running, self.options = server, model, running, options
        self.ours = [name for name in running if running[name].setting.servepin]
        self.peers = [name for name in running if name not in self.ours]

    def only(self, names):
        return {name: self.running[name] for name in names}

    def settle(self, busy=(0,)):
        for name in self.ours:
            keep_busy(self.running[name], self.options.settle, busy)

    def choose_peers(self, row, load, busy=(0,)):
        """The peers that go on, and the turns of the first rounds, in which all took part."""
        if self.options.all_peers:
            return self.peers, {}
        if ROWS[row].against:
            return [name for name in self.peers if name in _FAVOURITES[row]], {}
        if len(self.peers) <= 2:
            return self.peers, {}
        seconds = _FIRST_ROUNDS_SHARE * self.options.seconds
        first = take_turns(self.only(self.peers), load, seconds, busy=busy, least_rounds=1)
        return finalists(first, ROWS[row].measures[0], _FAVOURITES[row]), first

    def measure(self, row, load, busy=(0,)):
        peers, first = self.choose_peers(row, load, busy)
        seconds = self.options.seconds * (1 - _FIRST_ROUNDS_SHARE * bool(first))
        turns = take_turns(self.only([*self.ours, *peers]), load, seconds, busy=busy)
        return self.result(row, turns, first)

    def result(self, row, turns, first_rounds):
        ours, warnings = self.running[OURS], []
        if (placed := ours.placed_workers()) < len(ours.pids):
            warnings.append(f"only {placed} of servepin's {len(ours.pids)} workers were placed")
        for name, each in turns.items():
            if failures := [turn.first_error for turn in each if turn.errors]:
                warnings.append(f"requests failed with {name}: {failures[0]}")
        sizes = len(cores()), ours.setting.workers
        return Result(
            row, self.server, str(self.model), *sizes, self.ours, turns, first_rounds, warnings
        )


def _settings(peers, options, workers, *variables):
    """servepin's come first, since a session may be rebuilt some seconds after its start."""
    ours = [
        Setting(name, workers, servepin=True, variables=(*variables, *more))
        for name, more in [(OURS, ()), *options.also]
    ]
    # The Poisson loads and their ratios rest on one thread a worker, so it always starts.
    wanted = {*options.peers, "one-thread"}
    return [*ours, *(peer for peer in peers if not options.peers or peer.name in wanted)]


def measure_loads(server, model, rows, options):
    """Yields the result of each of these rows of `targets.LOADS`."""
    peers = settings.peers_for_one_model(server, options.workers)
    if all(ROWS[row].against for row in rows) and not options.all_peers:
        peers = [peer for peer in peers if peer.name in ("one-thread", "split")]
    saturated = loads.closed(2 * max(options.workers, len(cores())), options.turn)
    with deployed(server, model, _settings(peers, options, options.workers), Layout()) as running:
        contest, capacity = _Contest(server, model, running, options), None
        contest.settle()
        for row in rows:
            if row == "one-client":
                yield contest.measure(row, loads.closed(1, options.turn))
            elif row == "saturated":
                result = contest.measure(row, saturated)
                capacity = measure(result.turns["one-thread"], "rate")
                yield result
            else:
                capacity = capacity or _capacity(contest, saturated)
                yield contest.measure(row, _open_load(row, capacity, options))


def _capacity(contest, saturated):
    seconds = min(3.0, contest.options.seconds)
    turns = take_turns(contest.only(["one-thread"]), saturated, seconds)
    return measure(turns["one-thread"], "rate")


def _open_load(row, capacity, options):
    if row == "bursts":
        return loads.bursts(capacity, len(cores()))
    return loads.poisson(_POISSON_SHARES[row] * capacity, 2 * options.turn)


def measure_situation(server, model, row, options):
    """The result of one row of `targets.SITUATIONS`."""
    if row == "two-of-three":
        return _two_of_three(server, model, row, options)
    if row == "separate-ledgers":
        chosen = _settings(settings.peers_for_one_core_each(), options, 1, ("SERVEPIN_CORES", "1"))
        layout, busy = Layout(copies=2), (0, 1)
    else:
        chosen = _settings(settings.peers_under_quota(), options, 1)
        layout, busy = Layout(quota=float(row.removeprefix("quota-"))), (0,)
    # A quota is granted every 100 ms, and a turn must span several of those periods.
    load = loads.closed(2, max(options.turn, 0.5) if layout.quota else options.turn, busy)
    with deployed(server, model, chosen, layout) as running:
        contest = _Contest(server, model, running, options)
        contest.settle(busy)
        return contest.measure(row, load, busy)


def _two_of_three(server, model, row, options):
    """Each of the three pairs is busy for a third of the rounds."""
    chosen = _settings(settings.peers_for_three_models(), options, 1)
    with deployed(server, model, chosen, Layout(models=3)) as running:
        contest = _Contest(server, model, running, options)
        peers, first = contest.choose_peers(row, loads.closed(2, options.turn, (0, 1)), (0, 1))
        turns = {name: [] for name in [*contest.ours, *peers]}
        for pair in itertools.combinations(range(3), 2):
            contest.settle(pair)
            load = loads.closed(2, options.turn, pair)
            more = take_turns(contest.only(turns), load, options.seconds / 3, busy=pair)
            for name in turns:
                turns[name] += more[name]
        return contest.result(row, turns, first)
