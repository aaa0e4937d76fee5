"""What a server says of its workers before they join: their name and their number."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from .._base.options import MAX_WORKERS, thread_cap

# The environment carries both to the workers, since some servers spawn them and do not fork.
_NAME, _WORKERS = "SERVEPIN_SERVER_NAME", "SERVEPIN_SERVER_WORKERS"
_WEB_SERVERS = ("gunicorn", "uvicorn", "hypercorn")
_WORKERS_FLAG = re.compile(r"(?:^| )(?:-w ?|--workers[ =])([0-9]{1,4})(?= |$)")
_CELERY_FLAG = re.compile(r"(?:^| )(?:-c ?|--concurrency[ =])([0-9]{1,4})(?= |$)")
_CELERY_ONE_PROCESS = re.compile(r"(?:^| )(?:-P ?|--pool[ =])(?:solo|threads|gevent|eventlet)")


def announce(name: str, workers: object) -> None:
    """Say that this process, or each of its children, is one of a server's `workers`.

    Anything but a whole number, such as "auto", means that the number is not known.
    """
    os.environ[_NAME] = name
    os.environ[_WORKERS] = str(min(workers, MAX_WORKERS)) if isinstance(workers, int) else ""


def announced_name(arguments: Sequence[str], environ: Mapping[str, str]) -> str:
    """The name under which a process joins by itself."""
    return environ.get(_NAME) or program_name(arguments)


def program_name(arguments: Sequence[str]) -> str:
    """The name of the script or package that Python was started with.

    >>> program_name(["/srv/app.py"]), program_name(["/lib/uvicorn/__main__.py"])
    ('app', 'uvicorn')
    """
    folder, file = os.path.split(next(iter(arguments), ""))
    name = os.path.basename(folder) if file == "__main__.py" else file.removesuffix(".py")
    return name if name and not name.startswith("-") else "python"


def announced_workers(arguments: Sequence[str], environ: Mapping[str, str]) -> int | None:
    """How many workers the server starts: as it announced, or until then by its command line.

    >>> announced_workers(["gunicorn", "-w4", "app:app"], {"WEB_CONCURRENCY": "2"})
    4
    >>> celery = ["celery", "worker", "-c", "3"]
    >>> announced_workers(celery, {}), announced_workers([*celery, "-P", "threads"], {})
    (3, None)
    """
    if _WORKERS in environ:
        return thread_cap(environ, _WORKERS)
    program, words, counts = program_name(arguments), " ".join(arguments[1:]), []
    if program in _WEB_SERVERS:
        weakest = [f"-w{environ.get('WEB_CONCURRENCY', '')}", environ.get("GUNICORN_CMD_ARGS", "")]
        counts = _WORKERS_FLAG.findall(" ".join([*weakest, words]))
    elif program == "celery" and not _CELERY_ONE_PROCESS.search(words):
        counts = _CELERY_FLAG.findall(words)
    return (min(int(counts[-1]), MAX_WORKERS) or None) if counts else None
