"""`servepin bench`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .._base.options import MAX_WORKERS
from ..console import Command, json_flag, missing_extra

_DEFAULT_SECONDS = 90.0
_DAY = 86_400
_MOST_COUNTS, _MOST_CLIENTS = 12, 900
_PATH = click.Path(path_type=Path, readable=False)


def _number(
    *names: str, metavar: str, lowest: float, highest: float, **more: Any
) -> Callable[[Command], Command]:
    def checked(_context: click.Context, _flag: click.Parameter, value: Any) -> Any:
        if value is not None and not lowest <= value <= highest:  # click's range lets nan through
            raise click.BadParameter(f"give a number from {lowest:g} to {highest:,.0f}.")
        return value

    more.setdefault("type", float)
    return click.option(*names, metavar=metavar, callback=checked, show_default=True, **more)


def _counts(_context: click.Context, _flag: click.Parameter, text: str | None) -> list[int]:
    if text is None:
        return []
    try:
        counts = sorted({int(word) for word in text.replace(",", " ").split()})
    except ValueError:
        counts = []
    if not counts or len(counts) > _MOST_COUNTS or counts[0] < 1 or counts[-1] > MAX_WORKERS:
        raise click.BadParameter(
            f"give up to {_MOST_COUNTS} counts from 1 to {MAX_WORKERS}, such as 1,2,4."
        )
    return counts


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--url", required=True, metavar="URL", help="http://..., or grpc://HOST:PORT/MODEL.")
@click.option(
    "--data",
    type=_PATH,
    metavar="FILE",
    help="A request's body, a folder of such files, or a .jsonl file with one on each line.",
)
@click.option("-H", "--header", multiple=True, metavar="'NAME: VALUE'", help="Can be repeated.")
@click.option("-X", "--method", default="", metavar="METHOD", help="POST with --data, else GET.")
@click.option(
    "--workers",
    metavar="1,2,4",
    callback=_counts,
    help="The counts to try. By default, a few that suit the cores and fit in memory.",
)
@_number(
    "--seconds",
    metavar="S",
    lowest=0.5,
    highest=_DAY,
    default=_DEFAULT_SECONDS,
    help="Time under load, over all settings. Starting the servers comes on top.",
)
@_number(
    "--p99",
    "p99_ms",
    metavar="MS",
    lowest=0.001,
    highest=1000 * _DAY,
    help="Recommend the highest rate whose p99 latency is within this.",
)
@click.option("--html", type=_PATH, metavar="FILE", help="Also write a page with plots.")
@_number(
    "--clients",
    metavar="N",
    type=int,
    lowest=1,
    highest=_MOST_CLIENTS,
    help="Clients at saturation. By default two a worker, and at least four.",
)
@_number(
    "--rounds",
    metavar="N",
    type=int,
    lowest=1,
    highest=1000,
    help="Turns for each setting. By default 3 to 20, as the time allows.",
)
@_number(
    "--warm-up",
    metavar="S",
    lowest=0,
    highest=_DAY,
    help="Load each server this long after its start. By default up to a second.",
)
@_number(
    "--timeout",
    metavar="S",
    lowest=0.001,
    highest=_DAY,
    default=30.0,
    help="A request that takes longer has failed.",
)
@_number(
    "--start-timeout",
    metavar="S",
    lowest=0.1,
    highest=_DAY,
    help="Wait this long for the first answer. By default, for as long as the server is busy.",
)
@click.option("--one-at-a-time", is_flag=True, help="Never run two copies of the server at once.")
@json_flag
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def bench(
    url: str,
    data: Path | None,
    header: tuple[str, ...],
    method: str,
    timeout: float,
    html: Path | None,
    as_json: bool,
    command: tuple[str, ...],
    **options: Any,
) -> None:
    """Measure a server under each setting and worker count, and recommend one.

    The settings are stock, one thread a worker, and servepin. In the command, {workers} stands
    for the count; TorchServe and Triton need none. With {port} in both the command and the URL,
    the servers stay up side by side, which gives narrower intervals. Without a command, it
    measures a server that is already running.

    \b
      servepin bench --url http://127.0.0.1:8000/predict --data request.json \\
          -- gunicorn -w {workers} app:app
    """
    try:
        from .._bench import main
        from .._bench.load.workload import Workload
        from .._bench.planning import Options

        workload = Workload(url, data, header, method, timeout)
        sys.exit(main.bench(workload, command, Options(**options), html, as_json))
    except ModuleNotFoundError as error:
        raise missing_extra("bench", error) from None
