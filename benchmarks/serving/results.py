"""The turns of one row, and the JSON file that keeps them."""

import dataclasses
import json
from pathlib import Path

from servepin._bench.load.generator import TurnResult

_VERSION = 1


@dataclasses.dataclass
class Result:
    """`turns` are paired by round. `first_rounds` only chose the peers, and are in no ratio.

    `ours` names servepin's settings among the turns: itself, and those of `--also`.
    """

    row: str
    server: str
    model: str
    cores: int
    workers: int
    ours: list
    turns: dict
    first_rounds: dict
    warnings: list

    @property
    def key(self):
        return self.row, self.server, self.model, self.cores, self.workers


def save(results, path):
    rows = [dataclasses.asdict(result) for result in results]
    Path(path).write_text(json.dumps({"version": _VERSION, "results": rows}))


def load(paths):
    """The results in these files. Runs of one row are pooled, over the settings in all of them."""
    pooled = {}
    for path in paths:
        for result in _read(path):
            earlier = pooled.setdefault(result.key, result)
            if earlier is not result:
                shared = [name for name in earlier.turns if name in result.turns]
                earlier.turns = {name: earlier.turns[name] + result.turns[name] for name in shared}
                earlier.warnings += result.warnings
    return list(pooled.values())


def _read(path):
    saved = json.loads(Path(path).read_text())
    if saved["version"] != _VERSION:
        raise ValueError(f"{path} has version {saved['version']}, and not {_VERSION}")
    for fields in saved["results"]:
        for part in ("turns", "first_rounds"):
            fields[part] = {
                name: [TurnResult(**turn) for turn in turns] for name, turns in fields[part].items()
            }
        yield Result(**fields)
